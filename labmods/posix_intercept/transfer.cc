#include "transfer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "copies.hpp"
#include "copy_lease.hpp"
#include "governed_call.hpp"
#include "guest/door/async_request.hpp"
#include "guest/door/copies.hpp"
#include "mapped_copies.hpp"
#include "move_lock.hpp"
#include "page_cache.hpp"
#include "pointers.hpp"
#include "store_door.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

/// A multiple of every block size, so the pieces of a direct call stay aligned.
constexpr size_t piece_size = LeaseCache::largest_call.count;
using guest::largest_transfer;
using Ending = GovernedCall::Ending;

/// As the largest piece: the call is not cut.
constexpr size_t whole = SIZE_MAX;
/// The kernel reads ahead by as much as a file's largest read, and goes on doing so.
constexpr size_t largest_paced_read = (128_KiB).count;

size_t paced_piece_size() { return piece_size >> this_thread.piece_halvings; }

/// Others wait behind a whole piece. While a call waits for its limit anyway, smaller pieces cost it no speed.
void adapt_piece_size(const GovernedCall& call, size_t size) {
  constexpr uint8_t most_halvings = 4;
  this_thread.is_paced = call.writes_back();
  const bool is_paced = this_thread.is_paced || runtimes.any(&guest::Link::writes_back);
  uint8_t& halvings = this_thread.piece_halvings;
  if (!is_paced || call.charge().waited == 0s) {
    if (halvings > 0 && (size >= paced_piece_size() || !is_paced)) --halvings;
  } else if (call.charge().waited > 500us && halvings < most_halvings) {
    ++halvings;
  }
}

long status_flags(int descriptor) { return system_call(SYS_fcntl, descriptor, F_GETFL); }

bool is_open_for(int descriptor, Op op) { return guest::is_open_for(status_flags(descriptor), op == Op::read); }

Bytes bytes_left(int descriptor, const struct stat& status, off_t offset, Bytes asked) {
  if (!S_ISREG(status.st_mode)) return asked;
  if (offset == at_file_position) offset = system_call(SYS_lseek, descriptor, 0, SEEK_CUR);
  return std::min(asked, Bytes{static_cast<uint64_t>(std::max<off_t>(0, status.st_size - offset))});
}

uint64_t position_of(int descriptor) {
  const long position = is_confined() ? -1 : system_call(SYS_lseek, descriptor, 0, SEEK_CUR);
  return position >= 0 ? static_cast<uint64_t>(position) : unknown_offset;
}

uint64_t offset_in(const off_t* given) { return given != nullptr ? static_cast<uint64_t>(*given) : unknown_offset; }

class TransferCall final : public CallOn<1> {
 public:
  TransferCall(const Transfer& transfer, FileLookup& file)
      : CallOn{{Side{.path = file.path(), .op = transfer.op, .copy = {.descriptor = transfer.descriptor}}},
               Bytes{transfer.size},
               transfer.stop},
        transfer_{transfer},
        file_{file} {}

  void set_offsets() {
    own_sides_[0].copy.tag = file_.copy_tag();
    if (transfer_.offset != at_file_position) own_sides_[0].offset = static_cast<uint64_t>(transfer_.offset) + done;
  }
  [[nodiscard]] bool is_timed() const { return transfer_.is_timed; }
  Outcome admit(Cost cost) { return file_.copy_tag() != 0 ? admit_for_copy(cost) : CallOn::admit(cost); }

  /// Returns the errno with which the call fails, or 0.
  int leave_stale_copy() {
    if (file_.copy_tag() == 0 || is_confined()) return 0;
    const int error = move_unless_current(transfer_.descriptor, state(0).copy);
    return error == EBUSY || error == ESTALE ? 0 : error;
  }

  void before_piece(size_t size) {
    if (!manages_page_cache() && !writes_back()) return;
    is_cache_managed = true;
    manage_cache_before_transfer(
        transfer_.descriptor, transfer_.op,
        transfer_.offset + (transfer_.offset != at_file_position ? static_cast<off_t>(done) : 0), size);
  }

  [[gnu::noinline]] ssize_t make_scanned(size_t& size, Piece piece) {
    const bool is_write = transfer_.op == Op::write;
    const ssize_t read = is_write ? 0 : piece(done, size);
    if (read < 0) return read;
    const int refusal = scan_data(file_.path(), transfer_, done, is_write ? size : static_cast<size_t>(read));
    if (refusal == 0) return is_write ? piece(done, size) : read;
    // Or the program's next call would go on after the bytes that it never got.
    if (transfer_.offset == at_file_position) system_call(SYS_lseek, transfer_.descriptor, -read, SEEK_CUR);
    errno = refusal;
    return -1;
  }

  size_t done = 0;
  bool is_cache_managed = false;
  /// The file has turned out to be one that is never governed, so its bytes do not count.
  bool is_misclassified = false;

 private:
  uint64_t find_position(const Side& /*side*/) override { return position_of(transfer_.descriptor); }

  void add_hints(const Side& side, Observation& ended) override {
    CallOn::add_hints(side, ended);
    File* entry = std::exchange(has_given_hint_, true) ? nullptr : file_.entry();
    if (entry == nullptr) return;
    ended.file_hint = &entry->hint;
    const bool is_known = transfer_.offset == at_file_position && ended.offset != unknown_offset;
    if (is_known) entry->set_position(ended.offset + static_cast<uint64_t>(std::max<int64_t>(ended.result, 0)));
  }

  /// Too low an answer is safe: what moves beyond it is paid for afterwards.
  Bytes expected_bytes(Bytes asked) override {
    if (is_confined() || !store::mount_of(transfer_.descriptor).empty()) return transfer_.op == Op::read ? 0_B : asked;
    struct stat status {};
    is_misclassified = transfer_.op == Op::write ? !file_.verify() : !file_.verify(status);
    if (is_misclassified || !is_open_for(transfer_.descriptor, transfer_.op)) return 0_B;
    if (transfer_.op == Op::write) return asked;
    const bool is_positional = transfer_.offset != at_file_position;
    return bytes_left(transfer_.descriptor, status, transfer_.offset + (is_positional ? static_cast<off_t>(done) : 0),
                      asked);
  }

  /// Most of a large read's time goes on the first touch of its buffer. With that done, a program that is told to stop
  /// does so sooner.
  bool work_ahead() override {
    constexpr size_t least_size = (32_MiB).count;
    constexpr size_t step = (2_MiB).count;
    if (transfer_.op != Op::read || transfer_.size < least_size || transfer_.parts.size() != 1) return false;
    if (!guest::may_call(guest::OptionalCall::preadv2)) return false;
    if (!untouched_) {
      const auto start = reinterpret_cast<uintptr_t>(transfer_.parts[0].iov_base) + done;
      untouched_ = {(start + step - 1) / step * step, start + expected_bytes(Bytes{transfer_.size - done}).count};
    }
    auto& [start, end] = *untouched_;
    if (start + step > end) return false;
    start = system_call(SYS_madvise, start, step, MADV_POPULATE_WRITE) == 0 ? start + step : end;
    return true;
  }

  const Transfer& transfer_;
  FileLookup& file_;
  /// Two observers would overwrite each other's.
  bool has_given_hint_ = false;
  /// The range of the buffer's addresses that has not been touched yet.
  std::optional<std::pair<uintptr_t, uintptr_t>> untouched_;
};

class CopyCall final : public CallOn<2> {
 public:
  CopyCall(const Copy& copy, FileLookup& from, FileLookup& to)
      : CallOn{{Side{.path = from.holds_data() ? from.path() : "", .op = Op::read, .copy = {.tag = from.copy_tag()}},
                Side{.path = to.holds_data() ? to.path() : "", .op = Op::write, .copy = {.descriptor = copy.to}}},
               Bytes{std::min(copy.size, largest_transfer)}},
        copy_{copy},
        from_{from},
        to_{to} {}

  void set_offsets() {
    own_sides_[0].offset = offset_in(copy_.from_offset);
    own_sides_[1].offset = offset_in(copy_.to_offset);
  }
  static bool is_timed() { return true; }
  /// It was left before the call began.
  static int leave_stale_copy() { return 0; }

  void before_piece(size_t size) const {
    if (!manages_page_cache() && !writes_back()) return;
    manage_cache_before_transfer(copy_.from, Op::read,
                                 copy_.from_offset != nullptr ? *copy_.from_offset : at_file_position, size);
    manage_cache_before_transfer(copy_.to, Op::write, copy_.to_offset != nullptr ? *copy_.to_offset : at_file_position,
                                 size);
  }

  /// The data of a copy never leaves the kernel. Programs take this error to mean that they should read and write.
  static ssize_t make_scanned(size_t& /*size*/, Piece /*piece*/) {
    errno = EINVAL;
    return -1;
  }

  size_t done = 0;
  static constexpr bool is_misclassified = false;

 private:
  uint64_t find_position(const Side& side) override { return position_of(side.op == Op::read ? copy_.from : copy_.to); }

  /// Nobody knows what a pipe or socket will take or give, so such a copy pays afterwards.
  Bytes expected_bytes(Bytes asked) override {
    struct stat status {};
    if (is_confined() || !to_.verify() || !from_.verify(status)) return 0_B;
    if (!is_open_for(copy_.from, Op::read) || !is_open_for(copy_.to, Op::write)) return 0_B;
    return bytes_left(copy_.from, status, copy_.from_offset != nullptr ? *copy_.from_offset : at_file_position, asked);
  }

  const Copy& copy_;
  FileLookup& from_;
  FileLookup& to_;
};

/// Stops where the one call would have: at an error, or at a short piece. An error after the first piece is left for
/// the program's next call to meet, as the kernel would leave it.
template <class Call>
ssize_t in_pieces(Call& call, size_t total, size_t largest_piece, Piece piece) {
  const int saved_errno = errno;
  for (;;) {
    size_t size = largest_piece != whole ? std::min({total - call.done, largest_piece, paced_piece_size()}) : total;
    call.set_offsets();
    const bool is_governed = call.admit({Bytes{std::min(size, largest_transfer)}, call.done == 0 ? 1U : 0U}) !=
                             GovernedCall::Outcome::ungoverned;
    if (!is_governed || call.is_expedited()) size = total - call.done;
    if (call.refusal() != 0) {
      errno = call.done == 0 ? call.refusal() : saved_errno;
      return call.done == 0 ? -1 : static_cast<ssize_t>(call.done);
    }
    if (is_governed) call.before_piece(size);
    adapt_piece_size(call, size);
    ssize_t result = -1;
    if (const int error = call.leave_stale_copy(); error != 0) {
      errno = error;
    } else {
      result = call.reads_data() ? call.make_scanned(size, piece) : piece(call.done, size);
    }
    const int error = errno;
    const size_t moved = static_cast<size_t>(std::max<ssize_t>(result, 0));
    const bool is_last = moved < size || call.done + moved >= std::min(total, largest_transfer);
    const Ending ending = call.is_timed() ? Ending::last : Ending::untimed;
    call.finish(call.is_misclassified ? 0 : result_or_errno(result), is_last ? ending : Ending::piece);
    // stdio's write reports a failure by a short count, with errno.
    errno = result < 0 && call.done > 0 ? saved_errno : error;
    if (result < 0 && call.done == 0) return result;
    call.done += moved;
    if (is_last) return static_cast<ssize_t>(call.done);
  }
}

bool may_split(const Transfer& transfer) {
  if (transfer.must_stay_whole || static_cast<ssize_t>(transfer.size) < 0) return false;
  // Another's append must not land in the middle of this one.
  return transfer.op == Op::read || (!is_confined() && (status_flags(transfer.descriptor) & O_APPEND) == 0);
}

size_t largest_piece_of(const Transfer& transfer) {
  const bool is_paced_read = transfer.op == Op::read && transfer.size > largest_paced_read &&
                             (this_thread.is_paced || runtimes.any(&guest::Link::is_probed)) && !is_confined() &&
                             (status_flags(transfer.descriptor) & O_DIRECT) == 0;
  if (!is_paced_read && transfer.size <= paced_piece_size()) return whole;
  return may_split(transfer) ? (is_paced_read ? largest_paced_read : piece_size) : whole;
}

[[gnu::noinline]] ssize_t transfer_in_pieces(const Transfer& transfer, FileLookup& file, Piece piece) {
  const size_t size = transfer.size;
  TransferCall call{transfer, file};
  const size_t largest = largest_piece_of(transfer);
  const ssize_t result = in_pieces(call, largest != whole ? std::min(size, largest_transfer) : size, largest, piece);
  file.set_route(transfer.op, call.is_cache_managed ? route_unknown : call.route());
  return result;
}

/// A copy that has been cut short since it was opened would seem to end early. The look is spared for the first
/// milliseconds, within which most small files have been read.
ssize_t read_copy(const Transfer& transfer, FileLookup& file, Piece unpinned) {
  const auto piece = [&](size_t done, size_t& part) {
    const Pin pin{transfer.offset == at_file_position ? file.entry() : nullptr};
    return unpinned(done, part);
  };
  size_t size = transfer.size;
  const ssize_t result = has_copy_lease(file.copy_tag()) ? piece(0, size) : transfer_in_pieces(transfer, file, piece);
  const uint64_t tag = file.copy_tag();
  const bool may_be_cut = result >= 0 && static_cast<size_t>(result) < transfer.size && tag != 0 && tag != sourceless &&
                          transfer.is_timed && !is_confined() && !is_just_opened(file.entry());
  if (!may_be_cut || guest::tag_at(transfer.descriptor) == tag) return result;
  if (transfer.offset == at_file_position) system_call(SYS_lseek, transfer.descriptor, -result, SEEK_CUR);
  const int error = move_to_source(transfer.descriptor);
  return error == 0 ? transfer_in_pieces(transfer, file, piece) : fail_with(EIO);
}

/// All the files of a stack that only observes take one route, so a new file can share the lease of an earlier one.
RouteKey shared_route(const Transfer& transfer, const FileLookup& file) {
  const File* entry = file.entry();
  if (entry == nullptr || entry->position() == unknown_offset || !transfer.is_timed) return route_unknown;
  const SoleObserver observer{file.path(), transfer.op};
  return observer ? this_thread.leases.route_through(observer.stack(), transfer.op) : route_unknown;
}

}  // namespace

ssize_t transfer_through_stacks(const Transfer& transfer, Piece piece) {
  size_t size = transfer.size;
  if (!is_governing()) return piece(0, size);
  FileLookup file{transfer.descriptor};
  if (!file.holds_data()) return piece(0, size);
  move_stale_mappings();
  if (file.copy_tag() != 0) return read_copy(transfer, file, piece);
  const auto ask = [&] { return transfer_in_pieces(transfer, file, piece); };
  const RouteKey route = shared_route(transfer, file);
  if (!is_observed(route)) return ask();
  file.set_route(transfer.op, route);
  return by_lease_or<true>(
      transfer.op, route, transfer.descriptor, size, transfer.offset, [&] { return piece(0, size); }, ask);
}

ssize_t copy_through_stacks(const Copy& copy, FunctionRef<ssize_t(size_t size)> piece) {
  const auto is_bad = [](const off_t* offset) { return offset != nullptr && !is_readable(offset, sizeof *offset); };
  if (!is_governing() || is_bad(copy.from_offset) || is_bad(copy.to_offset)) return piece(copy.size);
  move_if_stale(copy.from);
  FileLookup from{copy.from};
  FileLookup to{copy.to};
  CopyCall call{copy, from, to};
  // A copy that must stay whole is charged for one piece at first: its size says little about what it will move.
  const size_t total = std::min(copy.size, copy.must_stay_whole ? piece_size : largest_transfer);
  return in_pieces(call, total, copy.must_stay_whole ? whole : piece_size, [&](size_t /*done*/, size_t& size) {
    const auto make = [&] { return piece(copy.must_stay_whole ? copy.size : size); };
    return copy.from_offset == nullptr ? carrying_position(copy.from, from.entry(), make) : make();
  });
}

}  // namespace weir::intercept
