// Reads and writes. They are paid for by an estimate and left to the thread, unless a module needs durations: the
// supervisor then makes the call on a copy of the descriptor, and carries the data.
#include <sys/uio.h>
#include <unistd.h>

#include <climits>

#include "copies.hpp"
#include "guest/arch/cpu.hpp"
#include "leader_followers.hpp"
#include "page_cache.hpp"
#include "position_lock.hpp"
#include "proxy_rules.hpp"

namespace weir::supervisor {
namespace {

constexpr uint64_t piece_size = (1_MiB).count;
/// No device asks for more with O_DIRECT.
constexpr uint64_t alignment = cpu::smallest_page;

/// Null if there is no memory for it.
std::byte* piece_buffer() {
  thread_local std::byte* const buffer = guest::allocate_pages(piece_size + alignment);
  return buffer;
}

class TimedTransfer {
 public:
  TimedTransfer(Call& call, const guest::AsyncRequest& request, FilePosition position)
      : call_{call},
        task_{call.task()},
        request_{request},
        position_{position},
        has_flags_{call.shape().number == SYS_preadv2 || call.shape().number == SYS_pwritev2},
        flags_{has_flags_ ? static_cast<int>(call.argument(5)) : 0} {}

  /// False if the thread must make the call.
  bool prepare() {
    if (are_waits_interruptible()) return false;
    const bool has_bad_offset = call_.shape().offset != CallShape::none && request_.offset < (has_flags_ ? -1 : 0);
    if (has_bad_offset || !guest::may_call(guest::OptionalCall::process_vm) || !find_parts()) return false;
    // Such a call must not be cut in two.
    if ((appends() || flags_ != 0) && total_ > piece_size) return false;
    if (request_.op == Op::write || (uses_position() && !keeps_every_answer())) {
      const Credentials credentials{task_};
      if (!credentials.obstacle(request_.op).empty()) return false;
      if ((uses_position() || appends()) && !credentials.is_safe_from_restart()) return false;
    }
    borrowed_ = borrow_for(task_, request_.descriptor, request_.op);
    before_blocking();
    return borrowed_ && piece_buffer() != nullptr && !call_.is_abandoned();
  }

  /// The descriptor may have been moved to its source.
  void borrow_again() {
    if (ScopedDescriptor fresh = task_.borrow(request_.descriptor)) borrowed_ = std::move(fresh);
  }

  Reply make() {
    if (appends()) {
      call_.slot().begin_once();
    } else if (uses_position()) {
      call_.slot().begin_at_position(request_.descriptor, ::lseek(borrowed_.get(), 0, SEEK_CUR));
    }
    // O_DIRECT must fail on a misaligned buffer as it would for the thread.
    std::byte* const buffer = piece_buffer() + reinterpret_cast<uint64_t>(parts_[0].iov_base) % alignment;
    for (uint64_t done = 0;;) {
      const uint64_t size = std::min(total_ - done, piece_size);
      const Reply result = request_.op == Op::read ? read_piece(buffer, done, size) : write_piece(buffer, done, size);
      if (!result || *result < 0) return call_.slot().end(done > 0 ? Reply{done} : result);
      done += static_cast<uint64_t>(*result);
      if (done == total_ || static_cast<uint64_t>(*result) < size) return call_.slot().end(done);
    }
  }

 private:
  [[nodiscard]] bool uses_position() const { return request_.offset < 0; }
  [[nodiscard]] bool appends() const {
    return request_.op == Op::write && ((position_.flags & O_APPEND) != 0 || (flags_ & RWF_APPEND) != 0);
  }

  bool find_parts() {
    if (call_.shape().family == CallShape::Family::buffer) {
      parts_.assign(1, {reinterpret_cast<void*>(call_.argument(1)), request_.size});
    } else {
      if (request_.size == 0 || request_.size > IOV_MAX) return false;
      parts_.resize(request_.size);
      if (!task_.read(request_.vector, parts_.data(), parts_.size() * sizeof(iovec))) return false;
    }
    const bool must_align = (position_.flags & O_DIRECT) != 0 && parts_.size() > 1;
    for (const iovec& part : parts_) {
      if (part.iov_len > guest::largest_transfer) return false;
      if (must_align && (reinterpret_cast<uint64_t>(part.iov_base) | part.iov_len) % alignment != 0) return false;
      total_ += part.iov_len;
    }
    return total_ <= guest::largest_transfer;
  }

  /// Between `buffer` and the thread's memory, from `skipped` bytes into the call.
  bool carry(long number, std::byte* buffer, uint64_t skipped, uint64_t size) const {
    std::vector<iovec> there;
    for (const iovec& part : parts_) {
      const uint64_t passed = std::min<uint64_t>(skipped, part.iov_len);
      skipped -= passed;
      if (passed < part.iov_len) there.push_back({static_cast<char*>(part.iov_base) + passed, part.iov_len - passed});
    }
    const iovec here{buffer, size};
    return system_call(number, task_.thread(), &here, 1, there.data(), there.size(), 0) == static_cast<long>(size);
  }

  /// It is the call that the thread has made, so a seccomp filter above the supervisor allows it.
  int64_t move(std::byte* buffer, uint64_t done, uint64_t size) const {
    const int64_t offset = uses_position() ? -1 : request_.offset + static_cast<int64_t>(done);
    const long number = call_.shape().number;
    const iovec part{buffer, size};
    return call_.shape().family == CallShape::Family::buffer
               ? system_call(number, borrowed_.get(), buffer, size, offset)
               : system_call(number, borrowed_.get(), &part, 1, offset, 0, flags_);
  }

  // Each gives `proceed` for memory that is out of reach: the kernel knows best what such a call does.

  Reply read_piece(std::byte* buffer, uint64_t done, uint64_t size) const {
    const int64_t result = move(buffer, done, size);
    if (result <= 0) return result;
    if (!call_.is_abandoned() && carry(SYS_process_vm_writev, buffer, done, static_cast<uint64_t>(result)))
      return result;
    if (uses_position()) ::lseek(borrowed_.get(), -result, SEEK_CUR);
    return proceed;
  }

  Reply write_piece(std::byte* buffer, uint64_t done, uint64_t size) const {
    if (!carry(SYS_process_vm_readv, buffer, done, size) || call_.is_abandoned()) return proceed;
    return move(buffer, done, size);
  }

  Call& call_;
  Task& task_;
  const guest::AsyncRequest& request_;
  FilePosition position_;
  bool has_flags_;
  int flags_;
  std::vector<iovec> parts_;
  uint64_t total_ = 0;
  ScopedDescriptor borrowed_{-EBADF};
};

Reply transfer(Call& call, const guest::AsyncRequest& request, uint64_t item, bool is_own_call) {
  Task& task = call.task();
  const auto found = task.data_file(request.descriptor);
  if (!found) return proceed;
  auto [file, position] = *found;
  const uint64_t wanted = request.vector != 0 ? task.vector_size(request.vector, request.size) : request.size;
  uint64_t size =
      guest::is_open_for(position.flags, request.op == Op::read) ? std::min(wanted, guest::largest_transfer) : 0;
  int64_t offset = request.offset >= 0 ? request.offset : position.offset;
  if (request.op == Op::read && file.is_regular() && guest::bytes_within(file.status.st_size, offset, size) < size) {
    // It may have grown.
    const std::optional<OpenFile> afresh = task.file(request.descriptor, guest::Freshness::current_size);
    if (!afresh || !afresh->holds_data()) return proceed;
    file = *afresh;
    size = guest::bytes_within(file.status.st_size, offset, size);
  }
  if (request.op == Op::write && (position.flags & O_APPEND) != 0 && call.needs(Needs::offsets)) {
    const std::optional<OpenFile> afresh = task.file(request.descriptor);
    if (!afresh || !afresh->holds_data()) return proceed;
    file = *afresh;
    offset = file.status.st_size;
  }

  // Another look at the descriptor ends the life of `file.path`.
  thread_local std::string path;
  path = file.path;
  const Side side{path, request.op, call_flag::on_descriptor | call.repeat_flag(), static_cast<uint64_t>(offset)};
  SupervisedAdmission admission{task, call, {&side, 1}, Bytes{size}};
  admission.descriptors[0] = request.descriptor;
  TimedTransfer timed{call, request, position};
  admission.can_time =
      is_own_call && call.needs(Needs::durations) && task.attachment().stacks.governs(path) && timed.prepare();
  if (const Reply reply = call.admit(admission, {Bytes{size}, 1}, item)) return reply;
  manage_cache_before_transfer(task, request.descriptor, request.op, request.offset, size, admission.writes_back());
  std::optional<PositionLock> lock;
  if (is_own_call && file.is_copy && request.reads_at_position()) {
    lock.emplace(task, request.descriptor, file.status);
    follow_shared_move(call, request.descriptor);
  }
  if (lock && admission.is_timed()) timed.borrow_again();
  const Reply result = admission.is_timed() ? timed.make() : proceed;
  if (const auto from = lock && !result && wanted > 0 ? lock->position() : std::nullopt) {
    // The end of the file is answered here, since nobody could tell when the thread had made that read.
    if (*from >= file.status.st_size) {
      admission.finish(0, Ending::untimed);
      return 0;
    }
    lock->leave_to_thread(call.shape().number, *from);
  }
  if (result) call.set_restartable(false);
  admission.finish(result.value_or(size), result ? Ending::last : Ending::untimed);
  return result;
}

Reply leave_copy_if_read_at_position(Call& call, const guest::AsyncRequest& request) {
  return request.reads_at_position() && call.needs(Needs::copies) ? leave_copy(call, request.descriptor) : proceed;
}

}  // namespace

Reply serve_transfer_entry(Call& call, const guest::AsyncRequest& request, uint64_t item) {
  // The kernel may make it at any later time, and a move meanwhile would lose the position.
  if (const Reply reply = leave_copy_if_read_at_position(call, request)) return reply;
  return transfer(call, request, item, false);
}

Reply serve_transfer(Call& call) {
  const CallShape& shape = call.shape();
  const guest::AsyncRequest request{
      .op = shape.op,
      .descriptor = call.descriptor(shape.descriptor),
      .offset = shape.offset != CallShape::none ? static_cast<int64_t>(call.argument(shape.offset)) : -1,
      .size = call.argument(2),
      .vector = shape.family == CallShape::Family::vector ? call.argument(1) : 0};
  // Whether these fail is for the source to say, also at the end of the file.
  const bool may_be_refused = shape.offset != CallShape::none && (shape.number != SYS_preadv2 || request.offset != -1 ||
                                                                  static_cast<int>(call.argument(5)) != 0);
  if (const Reply reply = may_be_refused ? leave_copy_if_read_at_position(call, request) : proceed) return reply;
  return transfer(call, request, 0, true);
}

}  // namespace weir::supervisor
