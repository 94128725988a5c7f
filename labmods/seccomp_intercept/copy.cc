// Copies inside the kernel. Their size says little of what they will move, and one call may ask for gigabytes, so the
// supervisor makes them itself, in pieces, on copies of the thread's descriptors. No data passes through it.
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "alarm.hpp"
#include "copies.hpp"
#include "leader_followers.hpp"
#include "move_watch.hpp"
#include "page_cache.hpp"
#include "position_lock.hpp"
#include "proxy_rules.hpp"

namespace weir::supervisor {
namespace {

constexpr uint64_t file_piece = (1_MiB).count;
/// Nobody knows what a pipe or socket will take or give, so such a piece is paid for afterwards, and is small.
constexpr uint64_t stream_piece = (128_KiB).count;

struct End {
  int descriptor;
  /// Of the offset in the thread's memory; 0 if the file's position is used.
  uint64_t offset_address;
  OpenFile file{};
  std::string path{};
  int64_t offset = -1;
  ScopedDescriptor borrowed{-EBADF};

  bool look_up(Task& task) {
    const std::optional<OpenFile> found = task.file(descriptor);
    const std::optional<int64_t> given = offset_address != 0 ? task.read<int64_t>(offset_address) : -1;
    if (!found || !given) return false;
    file = *found;
    file.path = path = found->holds_data() ? found->path : "";
    offset = *given;
    return true;
  }
  int64_t* offset_argument() { return offset_address != 0 ? &offset : nullptr; }
};

class Copy {
 public:
  explicit Copy(Call& call)
      : call_{call},
        task_{call.task()},
        is_sendfile_{call.shape().number == SYS_sendfile},
        from_{call.descriptor(call.shape().descriptor), call.argument(call.shape().offset)},
        to_{call.descriptor(call.shape().other_descriptor), is_sendfile_ ? 0 : call.argument(3)},
        total_{std::min(call.argument(is_sendfile_ ? 3 : 4), guest::largest_transfer)} {}

  Reply serve() {
    if (!from_.look_up(task_) || !to_.look_up(task_)) return proceed;
    describe_sides();
    if (!task_.attachment().stacks.governs(from_.path) && !task_.attachment().stacks.governs(to_.path)) return proceed;
    if (from_.file.is_regular()) {
      const int64_t offset = from_.offset_address != 0 ? from_.offset : task_.position(from_.descriptor).offset;
      if (guest::bytes_within(from_.file.status.st_size, offset, total_) < total_) {
        from_.file.status = task_.file(from_.descriptor, guest::Freshness::current_size).value_or(from_.file).status;
      }
      expected_ = guest::bytes_within(from_.file.status.st_size, offset, total_);
    }
    if (would_flush_for_little()) return pay(expected_);
    if (may_copy_for_thread()) return copy_in_pieces();
    constexpr uint64_t pipe_capacity = (64_KiB).count;
    return pay(has_pipe() ? std::min(expected_, pipe_capacity) : expected_);
  }

 private:
  void describe_sides() {
    sides_ = {
        {{from_.path, Op::read, call_flag::on_descriptor | call_.repeat_flag(), static_cast<uint64_t>(from_.offset)},
         {to_.path, Op::write, call_flag::on_descriptor | call_.repeat_flag(), static_cast<uint64_t>(to_.offset)}}};
  }
  [[nodiscard]] bool is_between_files() const { return from_.file.holds_data() && to_.file.holds_data(); }
  [[nodiscard]] bool uses_position_of_copy() const { return from_.file.is_copy && from_.offset_address == 0; }
  [[nodiscard]] bool has_pipe() const {
    return S_ISFIFO(from_.file.status.st_mode) || S_ISFIFO(to_.file.status.st_mode);
  }

  /// Closing its copy of a descriptor flushes the file on NFS and FUSE, which have no device number of their own. So
  /// there the supervisor leaves a small copy to the thread, if it can tell what that will move.
  bool would_flush_for_little() {
    if (!to_.file.is_regular() || major(to_.file.status.st_dev) != 0 || total_ > file_piece) return false;
    if (call_.needs(Needs::durations) && !flushes_on_close(task_, to_.descriptor, to_.file)) return false;
    if (from_.file.is_regular()) return is_sendfile_ || from_.file.status.st_dev == to_.file.status.st_dev;
    int waiting = 0;
    return has_pipe() && ::ioctl(task_.borrow(from_.descriptor).get(), FIONREAD, &waiting) == 0 &&
           static_cast<uint64_t>(waiting) >= total_;
  }

  /// False where the kernel would treat the supervisor's write otherwise than the thread's.
  bool may_copy_for_thread() {
    if (are_waits_interruptible()) return false;
    if (!is_between_files() && !guest::may_call(guest::OptionalCall::timer_create)) return false;
    rlimit size_limit{};
    if (task_.caller().user != ::geteuid() || ::prlimit(task_.thread(), RLIMIT_FSIZE, nullptr, &size_limit) != 0 ||
        size_limit.rlim_cur != RLIM_INFINITY) {
      return false;
    }
    to_.borrowed = task_.borrow(to_.descriptor);
    if (uses_position_of_copy()) {
      const PositionLock lock{task_, from_.descriptor, from_.file.status};
      follow_shared_move(call_, from_.descriptor);
      from_.borrowed = task_.borrow(from_.descriptor);
      watch_.emplace(task_, from_.descriptor, from_.borrowed.get());
    } else {
      from_.borrowed = task_.borrow(from_.descriptor);
    }
    // The thread may have ended meanwhile, and its id may be another's by now.
    return from_.borrowed && to_.borrowed && !call_.is_abandoned();
  }

  /// For a copy that the thread makes itself.
  Reply pay(uint64_t estimate) {
    // It may block for long, and a move meanwhile would lose what it has moved.
    if (const Reply reply = uses_position_of_copy() ? leave_copy_if_shared(call_, from_.descriptor) : proceed)
      return reply;
    SupervisedAdmission admission{task_, call_, sides_, Bytes{total_}};
    admission.descriptors = {from_.descriptor, to_.descriptor};
    if (const Reply reply = call_.admit(admission, {Bytes{estimate}, 1})) return reply;
    manage_cache_before_piece(estimate, admission);
    admission.finish(static_cast<int64_t>(estimate), Ending::untimed);
    return proceed;
  }

  Reply copy_in_pieces() {
    before_blocking();
    std::optional<Alarm> alarm;
    if (!is_between_files()) alarm.emplace();
    SupervisedAdmission admission{task_, call_, sides_, Bytes{total_}};
    admission.descriptors = {from_.descriptor, to_.descriptor};
    // A grant must not be held while a slow socket blocks the copy.
    admission.can_time = is_between_files();
    // Under --latency, others must not wait behind a large piece.
    const uint64_t piece = is_between_files() && !task_.any(&guest::Link::is_probed) ? file_piece : stream_piece;
    for (uint64_t done = 0;;) {
      const uint64_t size = std::min(total_ - done, piece);
      const uint64_t prepaid = is_between_files() ? std::min(size, expected_ - std::min(expected_, done)) : 0;
      describe_sides();
      if (const Reply reply = call_.admit(admission, {Bytes{prepaid}, done == 0 ? 1U : 0U})) {
        if (done > 0 && reply == -restart) admission.end_after_piece();
        return done > 0 ? Reply{done} : reply;
      }

      manage_cache_before_piece(size, admission);
      const int64_t result = uses_position_of_copy() ? move_and_carry_position(size) : move(size);
      if (result > 0) call_.slot().moved = static_cast<int64_t>(done += static_cast<uint64_t>(result));
      const bool is_short = result <= 0 || (static_cast<uint64_t>(result) < size && !Alarm::has_rung());
      // A second piece could block on a pipe where the one call would have returned.
      const bool is_last = is_short || has_pipe() || done == total_;
      call_.set_restartable(false);
      admission.finish(result, is_last ? Ending::last : Ending::piece);
      // With EPIPE comes a signal, which only the thread's own call can raise.
      if (result < 0 && done == 0) return result == -EPIPE ? proceed : Reply{result};
      if (is_last) return done;
      call_.set_restartable(true);
      if (call_.must_stop_waiting()) {
        admission.end_after_piece();
        return done;
      }
    }
  }

  void manage_cache_before_piece(uint64_t size, const SupervisedAdmission& admission) {
    manage_cache_before_transfer(task_, from_.descriptor, Op::read, from_.offset, size, false);
    manage_cache_before_transfer(task_, to_.descriptor, Op::write, to_.offset, size, admission.writes_back());
  }

  /// No lock is held while the call blocks, so another thread may move the descriptor to its source meanwhile.
  int64_t move_and_carry_position(uint64_t size) {
    std::optional<PositionLock> lock{std::in_place, task_, from_.descriptor, from_.file.status};
    borrow_source_if_moved();
    const off_t start = ::lseek(from_.borrowed.get(), 0, SEEK_CUR);
    lock.reset();
    const int64_t result = move(size);
    lock.emplace(task_, from_.descriptor, from_.file.status);
    if (borrow_source_if_moved() && result > 0) ::lseek(from_.borrowed.get(), start + result, SEEK_SET);
    return result;
  }

  bool borrow_source_if_moved() {
    ScopedDescriptor source = watch_ ? watch_->take_source() : ScopedDescriptor{-EBADF};
    if (!source) return false;
    from_.borrowed = std::move(source);
    from_.file.is_copy = false;
    return true;
  }

  int64_t move(uint64_t size) {
    const int from = from_.borrowed.get();
    const int to = to_.borrowed.get();
    for (;;) {
      Alarm::reset();
      const int64_t result = is_sendfile_ ? system_call(SYS_sendfile, to, from, from_.offset_argument(), size)
                                          : system_call(call_.shape().number, from, from_.offset_argument(), to,
                                                        to_.offset_argument(), size, call_.argument(5));
      if (result == -EINTR && call_.must_yield_to_signal()) return -restart_or_interrupt;
      if (result == -EINTR) continue;
      for (const End* end : {&from_, &to_}) {
        if (result <= 0 || end->offset_address == 0) continue;
        if (call_.is_abandoned() || !task_.write(end->offset_address, &end->offset, sizeof end->offset)) return -EFAULT;
      }
      return result;
    }
  }

  Call& call_;
  Task& task_;
  bool is_sendfile_;
  End from_;
  End to_;
  uint64_t total_;
  std::optional<MoveWatch> watch_;
  uint64_t expected_ = total_;
  std::array<Side, 2> sides_{};
};

}  // namespace

Reply serve_copy(Call& call) { return Copy{call}.serve(); }

}  // namespace weir::supervisor
