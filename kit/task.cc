#include <array>
#include <new>
#include <utility>
#include <weir/task.hpp>

namespace weir::detail {
namespace {

constexpr size_t size_step = 128;
constexpr size_t size_count = 32;
/// Bounds each thread's lists. One thread often frees the frames that another allocated, so lists could only grow.
constexpr size_t most_steps_kept = 1024;

struct FreeFrame {
  FreeFrame* next;
};

struct FramePool {
  ~FramePool() {
    for (FreeFrame*& first : free) {
      while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    }
  }

  std::array<FreeFrame*, size_count> free{};
  size_t steps_kept = 0;
};

thread_local FramePool pool;

}  // namespace

void* PooledFrame::operator new(size_t size) {
  const size_t step = size / size_step;
  if (step >= size_count || pool.free[step] == nullptr) return ::operator new((step + 1) * size_step);
  pool.steps_kept -= step + 1;
  return std::exchange(pool.free[step], pool.free[step]->next);
}

void PooledFrame::operator delete(void* frame, size_t size) {
  const size_t step = size / size_step;
  if (step >= size_count || pool.steps_kept >= most_steps_kept) return ::operator delete(frame);
  pool.free[step] = ::new (frame) FreeFrame{pool.free[step]};
  pool.steps_kept += step + 1;
}

}  // namespace weir::detail
