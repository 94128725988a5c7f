#include <sstream>
#include <weir/module.hpp>
#include <weir/task.hpp>

#include "interface.hpp"
#include "raised_size.hpp"

namespace weir::labmods {

/// Every driver runs syncs and discards on a blocking thread: the kernel would hand them to its own thread anyway.
template <class Type>
struct FileDriver {
  static constexpr auto name = Type::name;
  static constexpr auto help = Type::help;
  static constexpr auto takes = Kind::block;
  static constexpr auto role = Role::driver;

  using Options = FileDevice::Options;

  struct Sizes {
    Bytes asked{};
    Bytes used{};
  };

  static Result<> configure(const Options& wanted, Setup& /*setup*/) { return FileDevice::check(wanted); }

  Task<Result<>> start(Executor& given) {
    executor = &given;
    // Open the kernel interface first, so that no image is created for a driver that cannot run.
    Opened opened = Type::open(options, device, given);
    if (!opened) co_return Failure{opened.error()};
    kernel = std::move(*opened);
    // Opening may wait for a lock or for a file server, and must not hold the stack's turn meanwhile.
    Result<> result;
    const auto open = [this, &result] { result = open_device(); };
    co_await Next{given}.block(open);
    co_return result;
  }
  Result<> open_device() {
    const RaisedSize raised{executor->environment(), options.device.value};
    const std::optional<Sizes> earlier = std::exchange(predecessor, std::nullopt);
    Options used = options;
    if (used.size && !earlier) used.size->value = raised.instead_of(used.size->value);
    WEIR_TRY(device.open(used, *executor));
    if (earlier) raised.note(earlier->asked, std::max(earlier->used, geometry().size));
    return {};
  }
  [[nodiscard]] SavedState save() const {
    const Bytes asked = options.size ? options.size->value : 0_B;
    return {1, std::to_string(asked.count) + ' ' + std::to_string(geometry().size.count) + ' ' + options.device.value};
  }
  Result<> restore(const SavedState& state) {
    std::istringstream words{state.bytes};
    Sizes sizes;
    std::string path;
    std::getline(words >> sizes.asked.count >> sizes.used.count >> std::ws, path, '\0');
    if (path == options.device.value) predecessor = sizes;
    return {};
  }
  void stop() {
    kernel.reset();
    device.close();
  }
  [[nodiscard]] Geometry geometry() const { return device.geometry(); }

  Verdict submit(Request& request, Context& /*context*/) {
    if (const int error = device.geometry().check(request); error != 0) return done(error);
    if (device.refuses(request)) return done(-EOPNOTSUPP);
    if (request.size == 0_B && request.op != Op::sync) return done(0);
    if (!kernel || !moves_data(request.op)) return block();
    kernel->add(request);
    executor->poll_until_idle(kernel->descriptor());
    return hold();
  }
  [[nodiscard]] Verdict work(const Request& request) const { return done(device.carry_out(request)); }
  bool poll() { return kernel->poll(); }
  void forget(std::span<std::byte> buffers) {
    if (kernel) kernel->forget(buffers);
  }

  Options options;
  Executor* executor = nullptr;
  /// Until the first start: of the instance that this one replaces on the same device.
  std::optional<Sizes> predecessor;
  FileDevice device;
  std::unique_ptr<KernelInterface> kernel;
};

struct IoUring {
  static constexpr auto name = "io_uring";
  static constexpr auto help = "An image file or a block device, through io_uring";
  static Opened open(const FileDevice::Options& /*options*/, const FileDevice& device, Executor& executor) {
    return open_io_uring(device, executor);
  }
};

struct Libaio {
  static constexpr auto name = "libaio";
  static constexpr auto help = "An image file or a block device, through libaio";
  static Opened open(const FileDevice::Options& options, const FileDevice& device, Executor& executor) {
    if (options.direct) return open_libaio(device, executor);
    executor.say("without `direct: true` libaio would block a worker, so the blocking pool makes the calls");
    return nullptr;
  }
};

struct Posix {
  static constexpr auto name = "posix";
  static constexpr auto help = "An image file or a block device, through pread and pwrite in the blocking pool";
  static Opened open(const FileDevice::Options& /*options*/, const FileDevice& /*device*/, Executor& /*executor*/) {
    return nullptr;
  }
};

struct Disk {
  static constexpr auto name = "disk";
  static constexpr auto help = "An image file or a block device, through the best of io_uring, libaio and posix";
  static Opened open(const FileDevice::Options& options, const FileDevice& device, Executor& executor) {
    Opened opened = open_io_uring(device, executor);
    if (opened) return opened;
    if (options.direct) opened = open_libaio(device, executor);
    executor.say(std::string{"io_uring cannot be used here, so the disk uses "} + (opened ? "libaio" : "posix"));
    return opened ? std::move(opened) : nullptr;
  }
};

namespace io_uring_type {
WEIR_MODULE(FileDriver<IoUring>)
}
namespace libaio_type {
WEIR_MODULE(FileDriver<Libaio>)
}
namespace posix_type {
WEIR_MODULE(FileDriver<Posix>)
}
namespace disk_type {
WEIR_MODULE(FileDriver<Disk>)
}

}  // namespace weir::labmods
