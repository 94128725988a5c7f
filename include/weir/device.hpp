// The backing storage of block drivers: memory, an image file or a block device.
#pragma once

#include <weir/executor.hpp>
#include <weir/options.hpp>

namespace weir {

/// A flag of a discard that is only meant to give room back to the host. It fails with EOPNOTSUPP on a block device,
/// and on an image that was fully allocated when it was opened.
inline constexpr uint32_t only_if_sparse = 1;

/// A device in memory that starts as zeroes. A page takes memory only once it is written.
class MemoryDevice {
 public:
  /// Make a larger copy outside the stack's turn, with `compute`, so that other requests need not wait.
  static constexpr Bytes largest_quick_copy = 64_KiB;

  MemoryDevice() = default;
  MemoryDevice(const MemoryDevice&) = delete;
  ~MemoryDevice();

  static Result<> check_size(const Located<Bytes>& size);
  /// Does nothing if the device is already open, so the data survives a stop and a restart of the module.
  Result<> open(Bytes size);
  /// Keeps the data, as far as it fits. No request may be in flight.
  Result<> resize(Bytes size);
  [[nodiscard]] Bytes size() const { return {bytes_.size()}; }
  /// The request must have passed Geometry::check. Any thread may call this.
  [[nodiscard]] int64_t carry_out(const Request& request) const;

 private:
  std::span<std::byte> bytes_;
};

/// An image file or a block device, locked against any other stack.
class FileDevice {
 public:
  struct Options {
    Located<std::string> device;
    std::optional<Located<Bytes>> size;
    bool create = true;
    bool direct = false;

    static constexpr auto fields = std::tuple{
        required_field("device", &Options::device, "The absolute path of an image file or a block device"),
        field("size", &Options::size,
              "How much of it to use, and the size of a new image; left out, all of it. Raise it to grow a store"),
        field("create", &Options::create, "Whether a missing image is created"),
        field("direct", &Options::direct, "Whether to go past the page cache, with O_DIRECT")};
  };

  FileDevice() = default;
  FileDevice(const FileDevice&) = delete;
  ~FileDevice() { close(); }

  static Result<> check(const Options& options);
  Result<> open(const Options& options, Executor& executor);
  void close();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] bool refuses(const Request& request) const {
    return request.op == Op::discard && (request.flags & only_if_sparse) != 0 && !is_sparse_;
  }
  /// Makes one blocking system call. The request must have passed Geometry::check. Any thread may call this.
  [[nodiscard]] int64_t carry_out(const Request& request) const;

 private:
  Result<> examine(const Options& options, bool is_new);

  int descriptor_ = -1;
  bool is_block_device_ = false;
  bool is_sparse_ = false;
  Geometry geometry_;
};

}  // namespace weir
