#include <array>
#include <weir/task.hpp>

namespace weir::detail {
namespace {

constexpr size_t size_step = 128;
constexpr size_t size_count = 32;
/// Bounds each thread's lists. One thread often frees the frames that another allocated, so lists could only grow.
constexpr size_t most_steps_kept = 1024;

struct FramePool {
  ~FramePool() {
    for (const std::vector<void*>& frames : free) {
      for (void* frame : frames) ::operator delete(frame);
    }
  }

  std::array<std::vector<void*>, size_count> free;
  size_t steps_kept = 0;
};

thread_local FramePool pool;

}  // namespace

void* PooledFrame::operator new(size_t size) {
  const size_t step = size / size_step;
  if (step >= size_count || pool.free[step].empty()) return ::operator new((step + 1) * size_step);
  void* frame = pool.free[step].back();
  pool.free[step].pop_back();
  pool.steps_kept -= step + 1;
  return frame;
}

void PooledFrame::operator delete(void* frame, size_t size) {
  const size_t step = size / size_step;
  if (step >= size_count || pool.steps_kept >= most_steps_kept) return ::operator delete(frame);
  pool.free[step].push_back(frame);
  pool.steps_kept += step + 1;
}

}  // namespace weir::detail
