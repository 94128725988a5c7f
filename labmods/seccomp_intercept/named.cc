// Calls on a path or a descriptor that move no data.
#include <unistd.h>

#include "copies.hpp"
#include "guest/door/answers.hpp"
#include "guest/door/copies.hpp"
#include "opened_names.hpp"
#include "proxy_call.hpp"

namespace weir::supervisor {
namespace {

using guest::AnswerForm;

class NamedCall {
 public:
  explicit NamedCall(Call& call)
      : call_{call}, task_{call.task()}, shape_{call.shape()}, op_{shape_.op_given(call.argument(2))}, paths_{call} {}

  Reply serve() {
    if (op_ == Op::open || op_ == Op::rename || op_ == Op::truncate) Task::invalidate_known_files();
    if (shape_.number == SYS_openat2) {
      const std::optional<open_how> how = task_.read<open_how>(call_.argument(2));
      how_ = how.value_or(how_);
      // Weir's lookup knows no other root. A program that uses openat2 has a way to do without it.
      if ((how_.resolve & RESOLVE_IN_ROOT) != 0 && call_.needs(Needs::exact_paths)) return -ENOSYS;
      is_well_formed_ = how && call_.argument(3) == sizeof how_;
    }
    find_paths();
    if (paths_.is_interrupted()) return -restart;
    if (reaches_beneath_store()) return -ENOTCONN;
    if (op_ == Op::readlink && call_.needs(Needs::copies) && is_within(first().path, "/proc")) {
      std::string source{source_of_copy(link_target(AT_FDCWD, first().path))};
      if (!source.empty()) return deliver({std::as_writable_bytes(std::span{source}), source.size()});
    }
    // Only a call that the thread makes can be restarted while it pays for what it frees.
    const Reply reply = call_.first_unpaid_item() == 0 ? govern() : proceed;
    if (reply) return reply;
    const Bytes freed = call_.repeat_flag() != 0 ? 0_B : bytes_to_free();
    return freed > 0_B ? pay_for(freed) : proceed;
  }

 private:
  [[nodiscard]] const Operand& first() const { return paths_.operands()[0]; }

  void find_paths() {
    const auto given = [&](int8_t index, uint64_t otherwise) {
      return index != CallShape::none ? call_.argument(index) : otherwise;
    };
    Side side{.path = {},
              .op = op_,
              .flags = shape_.flags_in(call_.slot().notification.data.args) |
                       (static_cast<uint32_t>(how_.flags) & call_flag::kernel_flags),
              .offset = given(shape_.offset, unknown_offset),
              .argument = given(shape_.argument, how_.mode)};
    side.flags |= call_.repeat_flag();
    // The rest of a mode's register may hold anything, and so may the mode of an open that makes no file.
    if (op_ != Op::fallocate) side.argument &= UINT16_MAX;
    if (op_ == Op::open && (side.flags & O_CREAT) == 0 && (side.flags & O_TMPFILE) != O_TMPFILE) side.argument = 0;
    if (shape_.text != CallShape::none) side.target = text_ = task_.read_text(call_.argument(shape_.text)).value_or("");
    const int descriptor = call_.descriptor(shape_.descriptor);
    if (op_ == Op::readdir && call_.needs(Needs::answers))
      side.offset = static_cast<uint64_t>(task_.position(descriptor).offset);
    const bool is_open = op_ == Op::open && how_.resolve == 0 && is_well_formed_;
    side.copy = {.takes_answer = is_open || op_ == Op::stat || op_ == Op::access || op_ == Op::readlink,
                 .takes_copy = is_open && (side.flags & O_DIRECTORY) == 0 && may_take_copy(call_),
                 .checks_copy = true};
    paths_.add(side, descriptor, read_name(task_, given(shape_.path, 0), side));
    // An answer to a listing moves the position, so a lost one would skip entries.
    if (shape_.number == legacy_call::getdents || (op_ == Op::readdir && are_waits_interruptible()))
      paths_.sides()[0].room = {};
    if (shape_.other_path == CallShape::none) return;
    side.flags |= call_flag::is_second_path;
    paths_.add(side, call_.descriptor(shape_.other_descriptor),
               read_name(task_, call_.argument(shape_.other_path), side));
  }

  bool reaches_beneath_store() {
    if (shape_.path == CallShape::none) return false;
    return std::ranges::any_of(paths_.operands(),
                               [&](const Operand& each) { return is_beneath_store(task_, each.path); }) ||
           (op_ == Op::open && links_beneath_store(task_, first().path));
  }

  Reply govern() {
    SupervisedAdmission admission{task_, call_, paths_.sides(), 0_B};
    if (!first().name) admission.descriptors[0] = first().descriptor;
    ProxyCall proxy{call_, paths_, how_};
    const auto is_governed = [&](const Operand& each) { return task_.attachment().stacks.governs(each.path); };
    admission.can_time = call_.needs(Needs::durations) && is_well_formed_ &&
                         std::ranges::any_of(paths_.operands(), is_governed) && proxy.prepare_to_time();
    if (const Reply reply = call_.admit(admission, {.calls = 1})) return reply;
    if (admission.state(0).outcome == CallState::Outcome::answered) return deliver(admission.state(0));

    bool is_finished = false;
    const auto finish = [&](Reply result) {
      if (!std::exchange(is_finished, true))
        admission.finish(result.value_or(0), result ? Ending::last : Ending::untimed);
    };
    if (const int error = paths_.settle(admission); error != 0) {
      finish(-error);
      return -error;
    }
    if (struct stat status{}; op_ == Op::stat && paths_.sides()[0].copy.tag != 0 &&
                              guest::find_status_of_lost_source(task_.borrow(first().descriptor).get(), status)) {
      finish(0);
      return deliver({std::as_writable_bytes(std::span{&status, 1}), sizeof status});
    }
    if (first().location.copy_tag() != 0) {
      const Reply opened = open_copy(call_, admission, first().actual(), paths_.sides()[0].flags);
      finish(opened);
      return opened;
    }
    const bool is_diverted = paths_.diverted() != nullptr;
    if (op_ == Op::open && call_.needs(Needs::redirects) && !first().location.is_redirected())
      note_direct_open(first().path);
    if (!is_diverted && !admission.is_timed()) {
      finish(proceed);
      return proceed;
    }
    const Bytes freed = bytes_to_free();
    // A grant must not be held while an open waits for the other end of a FIFO.
    const Reply result = is_diverted ? proxy.make_redirected([&] { finish(proceed); }) : proxy.make_timed();
    if (op_ != Op::open) call_.slot().end(result);
    finish(result);
    if (result == 0 && freed > 0_B) {
      call_.set_restartable(false);
      pay_for(freed);
    }
    return proxy.hand_over(result);
  }

  [[nodiscard]] AnswerForm answer_form() const {
    switch (op_) {
      case Op::stat: return shape_.number == SYS_statx ? AnswerForm::statx : AnswerForm::stat;
      case Op::readlink: return AnswerForm::text;
      case Op::readdir: return AnswerForm::entries;
      default: return AnswerForm::nothing;
    }
  }

  Reply deliver(const CallState& state) {
    const AnswerForm form = answer_form();
    const CallBuffer buffer = form != AnswerForm::nothing ? buffers_of(shape_.number)[0] : CallBuffer{};
    const uint64_t room =
        buffer.length != CallShape::none ? static_cast<uint32_t>(call_.argument(buffer.length)) : buffer.size;
    std::vector<std::byte> bytes(std::min<uint64_t>(room, state.room.size()));
    const guest::Delivery delivery = guest::deliver(state.room.first(state.size), form, bytes);
    if (delivery.size > 0 &&
        (call_.is_abandoned() || !task_.write(call_.argument(buffer.address), bytes.data(), delivery.size))) {
      return -EFAULT;
    }
    if (delivery.next >= 0 && ::lseek(task_.borrow(first().descriptor).get(), delivery.next, SEEK_SET) < 0) return -EIO;
    return call_.slot().end(delivery.result);
  }

  /// For --charge-deletes. It is an estimate, made before the call: one that the thread makes in vain is charged too.
  Bytes bytes_to_free() {
    if ((op_ != Op::unlink && op_ != Op::truncate) || !task_.any(&guest::Link::charges_deletes)) return 0_B;
    const std::string route =
        first().actual() != nullptr ? first().actual() : task_.route_to(first().descriptor, first().name.value_or(""));
    struct stat status {};
    if (!guest::status_at(AT_FDCWD, route.c_str(), status, guest::Freshness::current_size,
                          op_ == Op::unlink ? AT_SYMLINK_NOFOLLOW : 0) ||
        !S_ISREG(status.st_mode)) {
      return 0_B;
    }
    const uint64_t held = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    if (op_ == Op::unlink) return Bytes{status.st_nlink == 1 ? held : 0};
    const auto length = static_cast<int64_t>(call_.argument(1));
    return Bytes{length >= 0 ? guest::bytes_within(status.st_size, length, held) : 0};
  }

  Reply pay_for(Bytes freed) {
    return call_.pay({first().path, Op::write, call_flag::on_descriptor}, {.bytes = freed}, 1);
  }

  Call& call_;
  Task& task_;
  const CallShape& shape_;
  Op op_;
  open_how how_{};
  bool is_well_formed_ = true;
  /// Of a symbolic link that is to be made.
  std::string text_;
  CallPaths paths_;
};

}  // namespace

Reply serve_named(Call& call) { return NamedCall{call}.serve(); }

}  // namespace weir::supervisor
