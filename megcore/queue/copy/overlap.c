/* Both questions become this one: can a sum of stride * x, with each x from 0 to its bound, come to
 * `target` or up to `slack` less? No such sum passes twice PTRDIFF_MAX, so nothing overflows. */
#include "megcore/queue/copy/overlap.h"

enum { MAX_TERMS = 2 * MC_MAX_RANK };

typedef struct {
  uint64_t stride;
  uint64_t bound;
  uint64_t most; /* the sum of this term and all smaller ones, at their bounds */
} term;

typedef struct {
  term terms[MAX_TERMS]; /* by ascending stride */
  size_t count;
  uint64_t slack;
  size_t steps;
} problem;

static uint64_t gcd(uint64_t a, uint64_t b) {
  while (b != 0) {
    const uint64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static void add_term(problem* sum, ptrdiff_t stride, uint64_t bound) {
  const term added = {stride < 0 ? -(uint64_t)stride : (uint64_t)stride, bound, 0};
  if (stride == 0 || bound == 0) return;
  size_t at = sum->count++;
  for (; at > 0 && sum->terms[at - 1].stride > added.stride; --at)
    sum->terms[at] = sum->terms[at - 1];
  sum->terms[at] = added;
}

/* A term whose steps a smaller one fills in completely is part of that one, or of the slack. */
static bool absorb(problem* sum, size_t kept, term next) {
  if (next.stride <= sum->slack + 1) {
    sum->slack += next.stride * next.bound;
    return true;
  }
  for (term* smaller = sum->terms; smaller < sum->terms + kept; ++smaller) {
    const uint64_t ratio = next.stride / smaller->stride;
    if (next.stride % smaller->stride == 0 && ratio <= smaller->bound + 1) {
      smaller->bound += ratio * next.bound;
      return true;
    }
  }
  return false;
}

static void simplify(problem* sum) {
  size_t kept = 0;
  for (size_t i = 0; i < sum->count; ++i) {
    if (!absorb(sum, kept, sum->terms[i])) sum->terms[kept++] = sum->terms[i];
  }
  sum->count = kept;
  uint64_t most = 0;
  for (term* each = sum->terms; each < sum->terms + kept; ++each) {
    most += each->stride * each->bound;
    each->most = most;
  }
}

/* What the slack and the `count` smallest terms can make up for. */
static uint64_t cover(const problem* sum, size_t count) {
  return sum->slack + (count > 0 ? sum->terms[count - 1].most : 0);
}

/* The larger terms add up to a multiple of their divisor, and the smaller must cover the remainder.
 * This is what tells the columns of an array apart without visiting its rows. */
static bool remainders_allow(const problem* sum, size_t count, uint64_t target) {
  uint64_t divisor = 0;
  for (size_t i = count; i > 0 && divisor != 1; --i) {
    divisor = gcd(sum->terms[i - 1].stride, divisor);
    if (target % divisor > cover(sum, i - 1)) return false;
  }
  return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each term */
static mc_overlap search(problem* sum, size_t count, uint64_t target) {
  if (target > cover(sum, count) || !remainders_allow(sum, count, target)) return MC_OVERLAP_NO;
  if (count == 0) return MC_OVERLAP_YES;
  const term largest = sum->terms[count - 1];
  const uint64_t fitting = target / largest.stride;
  for (uint64_t x = (fitting < largest.bound ? fitting : largest.bound) + 1; x-- > 0;) {
    const uint64_t rest = target - x * largest.stride;
    if (rest > cover(sum, count - 1)) break;
    if (++sum->steps > MC_OVERLAP_STEPS) return MC_OVERLAP_UNKNOWN;
    const mc_overlap found = search(sum, count - 1, rest);
    if (found != MC_OVERLAP_NO) return found;
  }
  return MC_OVERLAP_NO;
}

static mc_overlap solve(problem* sum, uint64_t target) {
  simplify(sum);
  return search(sum, sum->count, target);
}

/* Two elements collide if their indices differ by some d with |sum of d * stride| < run. Each round
 * takes `top` as the outermost axis on which they differ, and shifts every d to start at 0. */
mc_overlap mc_overlap_within_dst(const mc_layout* layout) {
  uint64_t extent = layout->run; /* of the axes inside `top` */
  size_t steps = 0;
  for (size_t top = 0; top < layout->rank; ++top) {
    const mc_axis* axis = &layout->axes[top];
    const uint64_t stride = (uint64_t)axis->dst_stride;
    if (stride < extent) {
      problem sum = {.slack = 2 * (layout->run - 1), .steps = steps};
      add_term(&sum, axis->dst_stride, axis->count - 2);
      for (size_t i = 0; i < top; ++i) {
        add_term(&sum, layout->axes[i].dst_stride, 2 * (layout->axes[i].count - 1));
      }
      const mc_overlap found = solve(&sum, extent - 1 - stride);
      if (found != MC_OVERLAP_NO) return found;
      steps = sum.steps;
    }
    extent += stride * (axis->count - 1);
  }
  return MC_OVERLAP_NO;
}

/* Counts up from the destination's first byte and down from the source's last, until they meet. */
mc_overlap mc_overlap_between_sides(const mc_layout* layout, uint64_t reach) {
  problem sum = {.slack = 2 * (layout->run - 1)};
  for (const mc_axis* axis = layout->axes; axis < layout->axes + layout->rank; ++axis) {
    add_term(&sum, axis->dst_stride, axis->count - 1);
    add_term(&sum, axis->src_stride, axis->count - 1);
  }
  return solve(&sum, reach);
}

static void add_lattice(problem* sum, const mc_lattice* lattice) {
  sum->slack += lattice->run - 1;
  for (size_t i = 0; i < lattice->rank; ++i) {
    add_term(sum, (ptrdiff_t)lattice->axes[i].stride, lattice->axes[i].count - 1);
  }
}

mc_overlap mc_overlap_of_lattices(const mc_lattice* a, const mc_lattice* b, uint64_t reach) {
  problem sum;
  sum.count = sum.slack = sum.steps = 0;
  add_lattice(&sum, a);
  add_lattice(&sum, b);
  return solve(&sum, reach);
}
