#include "reads.hpp"

#include <cstring>

#include "format.hpp"

namespace weir::labkvs {

Reads::Reads(Executor& executor)
    : executor_{executor},
      alignment_{executor.device().alignment.count},
      timer_{[](void* self) { static_cast<Reads*>(self)->send_gathered(); }, this} {}

void Reads::Wanted::await_suspend(std::coroutine_handle<> coroutine) {
  awaiter = coroutine;
  if (!reads.gathered_.empty() && !reads.joins(*this)) reads.send_gathered();
  reads.gathered_.push_back(this);
  if (reads.timer_.place == Timer::unset) reads.executor_.set(reads.timer_, Instant{});
}

/// If the device needs no alignment, it reads straight into the callers' buffers, which must then be adjacent too.
bool Reads::joins(const Wanted& wanted) const {
  const Wanted& last = *gathered_.back();
  const uint64_t size = round_up(wanted.end(), alignment_) - round_down(gathered_.front()->place, alignment_);
  if (wanted.cause.caller != last.cause.caller || wanted.cause.channel != last.cause.channel || size > (1_MiB).count)
    return false;
  if (alignment_ > 1) return wanted.place >= last.end() && wanted.place - last.end() <= 2 * block_size;
  return wanted.place == last.end() && wanted.room.data() == last.room.data() + last.room.size();
}

void Reads::send_gathered() {
  carry_out(std::exchange(gathered_, {})).then([](int64_t /*unused*/) {});
}

Task<int64_t> Reads::carry_out(std::vector<Wanted*> run) {
  const uint64_t start = round_down(run.front()->place, alignment_);
  const uint64_t size = round_up(run.back()->end(), alignment_) - start;
  std::optional<Blocks> bounce;
  if (alignment_ > 1) bounce.emplace(size);
  const std::span whole = bounce ? bounce->bytes() : std::span{run.front()->room.data(), size};
  const int64_t moved = co_await Next{executor_, &run.front()->cause}.read(start, whole);
  for (Wanted* wanted : run) {
    if (moved != std::ssize(whole)) wanted->error = moved < 0 ? moved : -EIO;
    if (wanted->error == 0 && bounce)
      std::memcpy(wanted->room.data(), &whole[wanted->place - start], wanted->room.size());
    wanted->awaiter.resume();
  }
  co_return 0;
}

}  // namespace weir::labkvs
