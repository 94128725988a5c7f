#include <array>
#include <weir/task.hpp>

namespace weir::detail {
namespace {

constexpr size_t size_step = 128;
constexpr size_t size_count = 32;
/// A frame is often freed by another thread than made it, so a list could otherwise grow without end.
constexpr size_t most_kept = 256;

struct FramePool {
  ~FramePool() {
    for (const std::vector<void*>& frames : free) {
      for (void* frame : frames) ::operator delete(frame);
    }
  }

  std::array<std::vector<void*>, size_count> free;
};

thread_local FramePool pool;

}  // namespace

void* PooledFrame::operator new(size_t size) {
  const size_t step = size / size_step;
  if (step >= size_count || pool.free[step].empty()) return ::operator new((step + 1) * size_step);
  void* frame = pool.free[step].back();
  pool.free[step].pop_back();
  return frame;
}

void PooledFrame::operator delete(void* frame, size_t size) {
  const size_t step = size / size_step;
  if (step >= size_count || pool.free[step].size() == most_kept) return ::operator delete(frame);
  pool.free[step].push_back(frame);
}

}  // namespace weir::detail
