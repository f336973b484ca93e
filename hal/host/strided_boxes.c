#include "hal/host/strided_boxes.h"

void mc_order_axes(mc_order* order, const mc_layout* layout, bool in_dst) {
  for (size_t i = 0; i < layout->rank; ++i) {
    /* A stride of 0 wraps round to the longest. */
    const size_t key = mc_distance(layout->axes[i].src_stride) - 1;
    size_t at = i;
    while (!in_dst && at > 0 &&
           mc_distance(layout->axes[order->axes[at - 1]].src_stride) - 1 > key) {
      order->axes[at] = order->axes[at - 1];
      --at;
    }
    order->axes[at] = (uint8_t)i;
  }
}

mc_growth mc_growth_start(const mc_layout* layout, mc_box* box, const mc_box* unit,
                          size_t most_units) {
  mc_box_copy(box, unit, layout->rank);
  return (mc_growth){layout, box, unit, 1, most_units != 0 ? most_units : 1};
}

/* How many of an axis's `all` units to take: about `wanted`, so that the parts are nearly equal,
 * and whole lines if that can be had. */
static size_t units_to_take(size_t all, size_t wanted, size_t most, size_t unit_bytes) {
  if (all <= most && all <= wanted + wanted / 2) return all;
  const size_t even = mc_parts_of(all, mc_parts_of(all, mc_min(wanted, most)));
  const size_t per_line = MC_LINE / mc_min(unit_bytes & -unit_bytes, MC_LINE);
  if (even < per_line) return even;
  const size_t more = mc_parts_of(even, per_line) * per_line;
  return more <= mc_min(most, all) ? more : more - per_line;
}

void mc_grow_box(mc_growth* growth, const mc_order* order, size_t bytes) {
  const mc_layout* layout = growth->layout;
  size_t row = layout->run;
  for (size_t i = 0; i < layout->rank; ++i) {
    const size_t axis = order->axes[i];
    const size_t count = layout->axes[axis].count;
    size_t* extent = &growth->box->along[axis];
    if (row * *extent >= bytes) return;
    if (*extent < count) {
      const size_t unit = growth->unit->along[axis];
      const size_t had = mc_parts_of(*extent, unit);
      const size_t across = growth->units / had;
      const size_t taken = units_to_take(mc_parts_of(count, unit), mc_parts_of(bytes, row * unit),
                                         growth->most_units / across, row * unit);
      if (taken <= had) return;
      growth->units = across * taken;
      *extent = mc_min(taken * unit, count);
      if (*extent < count) return;
    }
    row *= count;
  }
}

void mc_cut_box(mc_parts* parts, const mc_layout* layout, const mc_order* order,
                const mc_box* whole, const mc_box* step, const mc_box* least) {
  parts->whole = whole;
  parts->step = step;
  parts->grid.rank = 0;
  for (size_t i = 0; i < layout->rank; ++i) {
    const size_t axis = order->axes[i];
    mc_axis starts = layout->axes[axis];
    starts.count = whole->along[axis] - (least != NULL ? least->along[axis] - 1 : 0);
    if (starts.count <= step->along[axis]) continue;
    parts->cut.axes[parts->grid.rank] = (uint8_t)axis;
    mc_grid_add(&parts->grid, starts, step->along[axis]);
  }
}

void mc_part_at(const mc_parts* parts, const mc_cursor* at, mc_box* box) {
  for (size_t i = 0; i < parts->grid.rank; ++i) {
    const size_t axis = parts->cut.axes[i];
    const size_t step = parts->step->along[axis];
    const bool is_last = at->index[i] + 1 == parts->grid.axes[i].count;
    box->along[axis] = is_last ? parts->whole->along[axis] - at->index[i] * step : step;
  }
}
