#include "asynchronous.hpp"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "copies.hpp"
#include "exact.hpp"
#include "guest/arch/cpu.hpp"
#include "guest/attach/filter.hpp"
#include "guest/attach/launch.hpp"
#include "guest/shared/symbols.hpp"
#include "page_cache.hpp"
#include "pointers.hpp"
#include "store_door.hpp"
#include "transfer.hpp"

namespace weir::intercept {
namespace {

struct RegisteredFile {
  enum class State : uint8_t { unknown, holds_data, other };

  State state;
  int64_t size;
  /// A path that is cut short still lies under the right directories.
  guest::FixedText<232> path;
};

struct Ring {
  int descriptor;
  /// Not 0 if the supervisor has been told of it.
  ino_t supervised_inode;
  unsigned file_count;
  RegisteredFile* files;
};

constinit std::array<Ring, 1024> rings{};
/// Each descriptor's last known size. A read that ends within it needs no fstat. It is refreshed when a lease runs out.
constinit std::array<std::atomic<int64_t>, 1024> known_sizes{};
constinit std::atomic<bool> has_reported{false};

/// The entries that this thread has paid for and the kernel has not taken, which the program will offer again.
constinit __thread const iocb* first_unsent = nullptr;
constinit __thread long unsent_count = 0;

Ring& ring_entry(int descriptor) { return rings[static_cast<unsigned>(descriptor) % rings.size()]; }

/// False if `--strict` forbids it.
bool tolerate(std::string_view obstacle) {
  if (has_reported.exchange(true) && !runtimes.any(&guest::Link::is_strict)) return true;
  ThreadName unused;
  return guest::tolerate_ungoverned(runtimes, current_caller(false, unused).program, obstacle);
}

uint64_t size_of(const guest::AsyncRequest& request) {
  uint64_t total = request.vector == 0 ? request.size : 0;
  if (request.vector != 0 && request.size <= IOV_MAX &&
      is_readable(reinterpret_cast<const iovec*>(request.vector), request.size * sizeof(iovec))) {
    for (const iovec& part : std::span{reinterpret_cast<const iovec*>(request.vector), request.size}) {
      total += std::min(part.iov_len, guest::largest_transfer);
    }
  }
  return std::min(total, guest::largest_transfer);
}

[[gnu::noinline]] int charge_through_stacks(const guest::AsyncRequest& request, uint64_t size, StopCheck stop) {
  const int descriptor = request.descriptor;
  struct stat status {};
  if (request.op == Op::read && guest::status_of(descriptor, status)) {
    const bool is_regular = S_ISREG(status.st_mode);
    known_sizes[static_cast<unsigned>(descriptor) % known_sizes.size()] = is_regular ? status.st_size : INT64_MAX;
    if (is_regular) {
      const int64_t offset = request.offset >= 0 ? request.offset : system_call(SYS_lseek, descriptor, 0, SEEK_CUR);
      // Another machine may have made the file longer, and nothing is paid afterwards.
      if (guest::bytes_within(status.st_size, offset, size) < size) {
        guest::status_at(descriptor, "", status, guest::Freshness::current_size);
      }
      size = guest::bytes_within(status.st_size, offset, size);
    }
  }
  const int saved_errno = errno;
  const ssize_t result = transfer_through_stacks(
      {request.op, descriptor, size, std::max(request.offset, at_file_position), true, {}, stop, false},
      [](size_t /*done*/, size_t& part) { return static_cast<ssize_t>(part); });
  const int error = std::exchange(errno, saved_errno);
  return result < 0 ? error : 0;
}

[[gnu::noinline]] int charge_registered(const guest::AsyncRequest& request, int descriptor, StopCheck stop) {
  const Ring& ring = ring_entry(descriptor);
  const auto index = static_cast<unsigned>(request.descriptor);
  RegisteredFile* file = ring.descriptor == descriptor && index < ring.file_count ? ring.files + index : nullptr;
  if (file == nullptr || file->state == RegisteredFile::State::unknown) {
    if (!has_reported) tolerate(guest::unknown_registered_file);
    return 0;
  }
  if (file->state == RegisteredFile::State::other) return 0;
  uint64_t size = moves_data(request.op) ? size_of(request) : 0;
  if (request.op == Op::read && request.offset >= 0 && guest::bytes_within(file->size, request.offset, size) < size) {
    struct stat status {};
    const bool is_known = guest::status_at(AT_FDCWD, file->path.c_str(), status, guest::Freshness::current_size) &&
                          S_ISREG(status.st_mode);
    file->size = is_known ? status.st_size : INT64_MAX;
    size = guest::bytes_within(file->size, request.offset, size);
  }
  return charge_path(file->path.view(), request.op, {Bytes{size}, 1}, stop);
}

/// Sends on the calls that submit to a ring or change its files, and answers the probe.
std::string_view install_ring_filter() {
  constexpr auto load = [](uint32_t offset) { return sock_filter BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset); };
  constexpr auto skip = [](uint32_t value, uint8_t if_equal, uint8_t if_not) {
    return sock_filter BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not);
  };
  constexpr auto answer = [](uint32_t action) { return sock_filter BPF_STMT(BPF_RET | BPF_K, action); };
  std::array program{
      load(offsetof(seccomp_data, arch)),
      skip(cpu::audit_architecture, 0, 10),
      load(offsetof(seccomp_data, nr)),
      skip(SYS_io_uring_register, 7, 0),
      skip(SYS_io_uring_enter, 4, 0),
      skip(SYS_lseek, 0, 6),
      load(offsetof(seccomp_data, args)),
      skip(static_cast<uint32_t>(guest::probe_descriptor), 0, 4),
      answer(SECCOMP_RET_ERRNO | guest::probe_errno(guest::Filter::rings)),
      load(offsetof(seccomp_data, args) + sizeof(uint64_t)),
      skip(0, 1, 0),
      answer(SECCOMP_RET_USER_NOTIF),
      answer(SECCOMP_RET_ALLOW),
  };
  return guest::install_filter({program.size(), program.data()}, "rings", *inheritance());
}

/// Why the supervisor will not see this process's rings; empty once it does.
std::string_view supervise_rings() {
  if (guest::current_filter() == guest::Filter::rings) return {};
  if (runtimes.interception() == guest::Interception::preload) return "--intercept preload allows no filter";
  if (is_confined()) return "it has a seccomp filter of its own";
  const std::string_view obstacle = install_ring_filter();
  // Another thread may have been first.
  return guest::current_filter() == guest::Filter::rings ? std::string_view{} : obstacle;
}

[[gnu::noinline]] int charge_named(const guest::AsyncRequest& request, StopCheck stop) {
  Target target{.descriptor = request.descriptor,
                .path = reinterpret_cast<const char*>(request.path),
                .flags = request.flags,
                .argument = request.argument,
                .stop = stop};
  if (const auto* how = reinterpret_cast<const open_how*>(request.how);
      how != nullptr && is_readable(how, sizeof *how)) {
    target.with(static_cast<long>(how->flags), how->mode);
  }
  const Target other{request.other_descriptor, reinterpret_cast<const char*>(request.other_path)};
  return charge(request.op, target, request.other_path != 0 ? &other : nullptr);
}

/// The kernel makes the call, so it must be able to reach the files. Returns 0 or an errno.
[[gnu::noinline]] int give_to_kernel(const guest::AsyncRequest& request) {
  const auto give = [](int descriptor, uint64_t path) {
    constexpr std::string_view what = "asynchronous I/O";
    return path != 0 ? store::give_path_to_kernel(descriptor, reinterpret_cast<const char*>(path), what)
                     : store::give_to_kernel(descriptor, what);
  };
  const int error = give(request.descriptor, request.path);
  return error != 0 ? error : give(request.other_descriptor, request.other_path);
}

int charge_any(const guest::AsyncRequest& request, StopCheck stop, int ring) {
  if (request.is_registered) [[unlikely]] {
    return charge_registered(request, ring, stop);
  }
  if (!moves_data(request.op)) [[unlikely]] {
    return charge_named(request, stop);
  }
  // The kernel may make it at any later time, and a move meanwhile would lose the position.
  if (request.reads_at_position() && copy_tag_of(request.descriptor) != 0) [[unlikely]] {
    move_to_source(request.descriptor);
  }
  const RouteKey route = route_of(request.descriptor, request.op);
  if (is_free(route)) return 0;
  const uint64_t size = size_of(request);
  const auto& known_size = known_sizes[static_cast<unsigned>(request.descriptor) % known_sizes.size()];
  const bool moves_all = request.op == Op::write ||
                         (request.offset >= 0 &&
                          request.offset <= known_size.load(std::memory_order_relaxed) - static_cast<int64_t>(size));
  LeaseCache& leases = this_thread.leases;
  Lease* lease = moves_all && (route & route_bit) != 0 ? leases.spend(route, size) : nullptr;
  if (lease == nullptr) [[unlikely]] {
    return charge_through_stacks(request, size, stop);
  }
  leases.settle(*lease, route, request.op, size, static_cast<int64_t>(size));
  if (is_observed(route)) [[unlikely]] {
    observe_leased(lease->observer, request.descriptor, request.offset,
                   {.op = request.op,
                    .is_timed = false,
                    .result = static_cast<int64_t>(size),
                    .began = time_by(lease->observer.ticks)});
  }
  return 0;
}

}  // namespace

int charge_request(const guest::AsyncRequest& request, StopCheck stop, int ring) {
  if (store::is_open() && !request.is_registered) [[unlikely]] {
    if (const int error = give_to_kernel(request); error != 0) return error;
  }
  const int error = charge_any(request, stop, ring);
  return error != 0 && needs(Needs::exact_paths) ? error : 0;
}

/// An int, so that the wrapper can tail-call this: a return is mispredicted just after a system call.
[[gnu::flatten]] int submit_to_kernel(aio_context_t context, long count, iocb* const* entries) {
  if (!is_governing() || count <= 0 || !is_readable(entries, sizeof(iocb*))) {
    return static_cast<int>(system_call(SYS_io_submit, context, count, entries));
  }
  const long prepaid = entries[0] == first_unsent ? unsent_count : 0;
  const StopCheck stop;
  for (long index = prepaid; index < count; ++index) {
    if (!is_readable(entries + index, sizeof(iocb*)) || !is_readable(entries[index], sizeof(iocb))) break;
    int error = 0;
    guest::each_request(*entries[index],
                        [&](const guest::AsyncRequest& request) { error = charge_request(request, stop); });
    // As the kernel does with a bad entry, it submits those before.
    if (error != 0 && index == 0) return -error;
    if (error != 0) count = index;
  }
  const long result = system_call(SYS_io_submit, context, count, entries);
  const long taken = result == -EAGAIN ? 0 : (result < 0 ? count : result);
  first_unsent = taken < count && is_readable(entries + taken, sizeof(iocb*)) ? entries[taken] : nullptr;
  unsent_count = std::max(count, prepaid) - taken;
  return static_cast<int>(result);
}

[[gnu::noinline]] long set_up_bare_ring(const io_uring_params* parameters, FunctionRef<long()> call) {
  const long ring = call();
  if (ring < 0 || !is_governing()) return ring;
  guest::MessageText obstacle;
  obstacle << guest::obstacle_in_ring(parameters->flags);
  // libuv puts file I/O only in a polled ring. Its other ring is not worth a filter, which would take setuid rights
  // from every program that Node starts.
  if (obstacle.size() == 0 && symbol_in_any_library("uv_loop_init") != nullptr && parameters->sq_entries == 256)
    return ring;
  store::leave_all_to_kernel();
  if (obstacle.size() == 0) {
    if (const std::string_view cause = supervise_rings(); !cause.empty()) {
      obstacle << "it may enter its io_uring ring past the C library, and " << cause;
    }
  }
  struct stat status {};
  if (obstacle.size() == 0 && guest::status_of(static_cast<int>(ring), status)) {
    system_call(SYS_io_uring_enter, ring, 1, 0, guest::ring_announcement, parameters);
    ring_entry(static_cast<int>(ring)).supervised_inode = status.st_ino;
    return ring;
  }
  if (!runtimes.any(&guest::Link::refuses_unseen_rings) && tolerate(obstacle.view())) return ring;
  system_call(SYS_close, ring);
  errno = EPERM;
  return -1;
}

/// An old liburing sets its rings up through syscall(), and they must not be charged here as well.
bool is_supervised_ring(int ring) {
  ino_t& inode = ring_entry(ring).supervised_inode;
  struct stat status {};
  if (inode != 0 && (!guest::status_of(ring, status) || status.st_ino != inode)) inode = 0;
  return inode != 0;
}

void reset_registered_files(int descriptor, unsigned count) {
  Ring& ring = ring_entry(descriptor);
  if (ring.files != nullptr) guest::unmap_memory(ring.files, std::exchange(ring.file_count, 0) * sizeof *ring.files);
  ring.descriptor = descriptor;
  ring.files = reinterpret_cast<RegisteredFile*>(guest::allocate_pages(count * sizeof *ring.files));
  ring.file_count = ring.files != nullptr ? count : 0;
}

void note_registered_files(int descriptor, unsigned first, std::span<const int> descriptors) {
  const Ring& ring = ring_entry(descriptor);
  for (size_t index = 0; index < descriptors.size(); ++index) {
    if (ring.descriptor != descriptor || first + index >= ring.file_count) return;
    if (descriptors[index] == IORING_REGISTER_FILES_SKIP) continue;
    RegisteredFile& file = ring.files[first + index];
    file = {};
    if (descriptors[index] < 0) continue;
    FileLookup lookup{descriptors[index]};
    file.state = lookup.holds_data() ? RegisteredFile::State::holds_data : RegisteredFile::State::other;
    file.path << lookup.path();
  }
}

}  // namespace weir::intercept
