#include <libaio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "interface.hpp"

namespace weir::labmods {
namespace {

constexpr size_t batch_size = 64;

class Aio final : public KernelInterface {
 public:
  using KernelInterface::KernelInterface;
  ~Aio() override {
    if (context_ != nullptr) io_destroy(context_);
    if (event_ >= 0) ::close(event_);
  }

  Result<> open() {
    errno = -io_setup(depth, &context_);
    if (errno == EAGAIN) return fail("cannot set up libaio: the machine's fs.aio-max-nr is used up");
    if (errno == 0) event_ = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event_ < 0) return system_failure("cannot set up libaio");
    return {};
  }

  bool poll() override {
    while (!waiting_.empty() && in_kernel_ < depth && submit()) continue;
    // Clear the eventfd before reaping, so that a later completion makes it readable again.
    if (eventfd_t count = 0; in_kernel_ > 0 && ::eventfd_read(event_, &count) == 0) {
      while (reap() == batch_size) continue;
    }
    return in_kernel_ > 0 || !waiting_.empty();
  }

  [[nodiscard]] int descriptor() const override { return event_; }

 private:
  /// Returns false if the kernel has no room until some requests complete.
  bool submit() {
    std::array<iocb, batch_size> blocks;
    std::array<iocb*, batch_size> pointers;
    const size_t count = std::min({waiting_.size(), batch_size, size_t{depth - in_kernel_}});
    for (size_t index = 0; index < count; ++index) {
      Request& request = *waiting_[index];
      iocb* block = pointers[index] = &blocks[index];
      (request.op == Op::read ? io_prep_pread : io_prep_pwrite)(block, device_.descriptor(), request.data.data(),
                                                                request.data.size(),
                                                                static_cast<long long>(request.offset));
      io_set_eventfd(block, event_);
      block->data = &request;
    }
    const int taken = io_submit(context_, static_cast<long>(count), pointers.data());
    if (taken == -EAGAIN && in_kernel_ > 0) return false;
    if (taken < 0) executor_.release(*waiting_.front(), done(taken));
    in_kernel_ += static_cast<unsigned>(std::max(taken, 0));
    waiting_.erase(waiting_.begin(), waiting_.begin() + std::max(taken, 1));
    return true;
  }

  size_t reap() {
    std::array<io_event, batch_size> events;
    timespec no_wait{};
    const auto count =
        static_cast<unsigned>(std::max(io_getevents(context_, 0, batch_size, events.data(), &no_wait), 0));
    for (const io_event& event : std::span{events}.first(count)) {
      executor_.release(*static_cast<Request*>(event.data), done(static_cast<int64_t>(event.res)));
    }
    in_kernel_ -= count;
    return count;
  }

  io_context_t context_ = nullptr;
  int event_ = -1;
};

}  // namespace

Opened open_libaio(const FileDevice& device, Executor& executor) {
  auto aio = std::make_unique<Aio>(device, executor);
  WEIR_TRY(aio->open());
  return aio;
}

}  // namespace weir::labmods
