// Coalesces device reads: adjacent reads that are issued in one turn, such as a file's blocks, become one request.
#pragma once

#include <weir/task.hpp>

namespace weir::labkvs {

class Reads {
 public:
  /// Yields 0, or a negated errno.
  struct Wanted : std::suspend_always {
    Reads& reads;
    const Request& cause;
    uint64_t place;
    std::span<std::byte> room;
    std::coroutine_handle<> awaiter{};
    int64_t error = 0;

    void await_suspend(std::coroutine_handle<> coroutine);
    [[nodiscard]] int64_t await_resume() const { return error; }
    [[nodiscard]] uint64_t end() const { return place + room.size(); }
  };

  explicit Reads(Executor& executor);
  Reads(const Reads&) = delete;

  /// Neither `place` nor `room` need be aligned.
  [[nodiscard]] Wanted read(const Request& cause, uint64_t place, std::span<std::byte> room) {
    return {{}, *this, cause, place, room};
  }

 private:
  [[nodiscard]] bool joins(const Wanted& wanted) const;
  void send_gathered();
  Task<int64_t> carry_out(std::vector<Wanted*> run);

  Executor& executor_;
  uint64_t alignment_;
  std::vector<Wanted*> gathered_;
  /// Fires as soon as no request of the stack is ready to go on.
  Timer timer_;
};

}  // namespace weir::labkvs
