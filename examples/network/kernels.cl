/* The entry points for OpenCL. A range arrives as a buffer and an offset in bytes. */
#ifdef __OPENCL_VERSION__ /* code.c puts kernels.h in front */

#define THREAD get_global_id(1), get_global_id(0)
#define RANGE(name) global char* name, ulong name##_offset
#define START(name) (global void*)(name + name##_offset)

kernel void embed(RANGE(x), RANGE(by_token), RANGE(by_position), RANGE(tokens), RANGE(positions)) {
  embed_thread(THREAD, START(x), START(by_token), START(by_position), START(tokens), START(positions));
}

kernel void rms_norm(RANGE(out), RANGE(x), RANGE(gain)) {
  rms_norm_thread(THREAD, START(out), START(x), START(gain));
}

kernel void matmul(RANGE(out), RANGE(x), RANGE(weights), matmul_shape shape) {
  matmul_thread(THREAD, START(out), START(x), START(weights), shape);
}

kernel void store_kv(RANGE(cache), RANGE(kv), RANGE(tables), RANGE(positions)) {
  store_kv_thread(THREAD, START(cache), START(kv), START(tables), START(positions));
}

kernel void attend(RANGE(out), RANGE(q), RANGE(cache), RANGE(tables), RANGE(positions)) {
  attend_thread(THREAD, START(out), START(q), START(cache), START(tables), START(positions));
}

kernel void advance(RANGE(tokens), RANGE(positions), RANGE(logits)) {
  advance_thread(THREAD, START(tokens), START(positions), START(logits));
}

#endif
