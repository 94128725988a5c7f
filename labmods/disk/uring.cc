#include <liburing.h>

#include <unordered_map>
#include <unordered_set>

#include "interface.hpp"

namespace weir::labmods {
namespace {

constexpr unsigned most_registered = 1024;
constexpr int unregistered = -1;
/// The device sees no request of a submission until all are prepared, so small submissions start the device sooner.
constexpr unsigned direct_batch = 4;

class Uring final : public KernelInterface {
 public:
  using KernelInterface::KernelInterface;
  ~Uring() override {
    if (retry_.place != Timer::unset) executor_.clear(retry_);
    if (is_open_) io_uring_queue_exit(&ring_);
  }

  Result<> open() {
    errno = -io_uring_queue_init(depth, &ring_, 0);
    if (errno == EPERM || errno == ENOSYS || errno == EACCES) {
      return fail(
          "io_uring is forbidden here, as it is in a default Docker container or by the sysctl "
          "kernel.io_uring_disabled, or the kernel lacks it; the type `disk` takes the best driver that works");
    }
    if (errno != 0) return system_failure("cannot set up io_uring");
    is_open_ = true;
    if ((ring_.features & IORING_FEAT_RW_CUR_POS) == 0) {
      return fail(
          "io_uring has plain reads and writes only from Linux 5.6 on; the type `disk` takes the best driver that "
          "works");
    }
    if (io_uring_register_buffers_sparse(&ring_, most_registered) == 0) {
      for (int index = most_registered; index-- > 0;) free_indices_.push_back(index);
    }
    return {};
  }

  bool poll() override {
    reap();
    const bool is_direct = device_.geometry().alignment > 1_B;
    for (; !waiting_.empty() && in_kernel_ < depth; ++in_kernel_, waiting_.pop_front()) {
      if (is_direct && io_uring_sq_ready(&ring_) == direct_batch) io_uring_submit(&ring_);
      prepare(*waiting_.front());
    }
    // Entries that the kernel has no room for stay in the ring until the next poll.
    if (io_uring_sq_ready(&ring_) > 0) {
      io_uring_submit(&ring_);
      reap();
      // Retry on a timer: only a completion makes the descriptor readable, and the kernel may have nothing in flight.
      if (in_kernel_ == io_uring_sq_ready(&ring_) && (in_kernel_ > 0 || !waiting_.empty())) [[unlikely]] {
        executor_.set(retry_, executor_.now() + 1ms);
      }
    }
    return in_kernel_ > 0 || !waiting_.empty();
  }

  [[nodiscard]] int descriptor() const override { return ring_.ring_fd; }

  void forget(std::span<std::byte> buffers) override {
    const auto entry = indices_.extract(buffers.data());
    if (entry && entry.mapped() != unregistered) {
      update(entry.mapped(), {});
      free_indices_.push_back(entry.mapped());
    }
  }

 private:
  void prepare(Request& request) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    const int index = index_of(request);
    const int plain = request.op == Op::read ? IORING_OP_READ : IORING_OP_WRITE;
    const int fixed = request.op == Op::read ? IORING_OP_READ_FIXED : IORING_OP_WRITE_FIXED;
    io_uring_prep_rw(index == unregistered ? plain : fixed, entry, device_.descriptor(), request.data.data(),
                     static_cast<unsigned>(request.data.size()), request.offset);
    if (index != unregistered) entry->buf_index = static_cast<uint16_t>(index);
    io_uring_sqe_set_data(entry, &request);
  }

  void reap() {
    for (io_uring_cqe* entry = nullptr; in_kernel_ > 0 && io_uring_peek_cqe(&ring_, &entry) == 0; --in_kernel_) {
      Request& request = *static_cast<Request*>(io_uring_cqe_get_data(entry));
      if (entry->res < 0 && deserves_retry(request, -entry->res)) {
        waiting_.push_front(&request);
      } else {
        if (!retried_.empty()) retried_.erase(&request);
        executor_.release(request, done(entry->res));
      }
      io_uring_cqe_seen(&ring_, entry);
    }
  }

  /// Any thread may have submitted a request, and the kernel aborts the requests of a thread that exits. An abort can
  /// also appear as EFAULT or EAGAIN. Those two may be real errors, so they are retried only once.
  bool deserves_retry(const Request& request, int error) {
    if (error == ECANCELED || error == EINTR) return true;
    return (error == EFAULT || error == EAGAIN) && retried_.insert(&request).second;
  }

  /// Registers a client's buffers at their first use, so an idle client pins no memory. The kernel refuses to register
  /// buffers beyond RLIMIT_MEMLOCK, and then pins their pages for each request instead.
  int index_of(const Request& request) {
    const std::span<std::byte> buffers = request.buffers;
    if (buffers.empty() || request.data.data() < buffers.data() || &request.data.back() > &buffers.back()) {
      return unregistered;
    }
    const auto [entry, is_new] = indices_.try_emplace(buffers.data(), unregistered);
    if (is_new && buffers.size() <= largest_registered.count && !free_indices_.empty() &&
        update(free_indices_.back(), buffers)) {
      entry->second = free_indices_.back();
      free_indices_.pop_back();
    }
    return entry->second;
  }

  bool update(int index, std::span<std::byte> buffers) {
    const iovec range{buffers.data(), buffers.size()};
    const __u64 no_tag = 0;
    return io_uring_register_buffers_update_tag(&ring_, static_cast<unsigned>(index), &range, &no_tag, 1) == 1;
  }

  /// Pinning more at once would hold the stack up for too long.
  static constexpr Bytes largest_registered = 64_MiB;

  io_uring ring_{};
  bool is_open_ = false;
  std::unordered_set<const Request*> retried_;
  /// The callback is empty: firing starts a turn of the stack, and every turn polls.
  Timer retry_{[](void* /*unused*/) {}};
  std::unordered_map<const std::byte*, int> indices_;
  std::vector<int> free_indices_;
};

}  // namespace

Opened open_io_uring(const FileDevice& device, Executor& executor) {
  auto uring = std::make_unique<Uring>(device, executor);
  WEIR_TRY(uring->open());
  return uring;
}

}  // namespace weir::labmods
