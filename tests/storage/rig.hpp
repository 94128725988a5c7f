// A storage stack on one thread and a virtual clock, over a disk whose power the test can cut.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <weir/files.hpp>
#include <weir/key_value.hpp>
#include <weir/stack_environment.hpp>

#include "base/descriptor.hpp"

namespace weir::test {

/// What it has not flushed, a power failure drops, reorders and tears. Requests end in any order.
struct Disk {
  struct Write {
    uint64_t offset;
    std::string bytes;
    /// 0 while it is in flight.
    uint64_t ended_at = 0;
  };

  explicit Disk(Bytes size, uint64_t seed = 1) : Disk{std::string(size.count, '\0'), seed} {}
  Disk(std::string image, uint64_t seed) : bytes{std::move(image)}, random{seed} {}

  /// What would be on it if the power failed now.
  std::string after_power_failure();

  /// What a runtime that was killed now would leave: a write that is in flight may arrive or not, and the stack's kept
  /// files stay as they are.
  Disk after_kill();

  std::string bytes;
  /// As in Geometry.
  uint64_t identity = 0;
  /// The stack's `kept_file`, and the files that it is to find there at its start, by the rest of their names.
  std::string kept_file;
  std::map<std::string, std::string> kept;
  std::mt19937_64 random;
  uint64_t alignment = 1;
  /// Writes and syncs fail with this.
  int error = 0;
  /// Is called as each write and each sync begins.
  std::function<void()> on_change;
  uint64_t bytes_read = 0;
  uint64_t syncs = 0;

  /// For each write that is not flushed, in order, what it replaced and what it put there.
  std::vector<std::pair<std::string, Write>> unflushed;
  uint64_t events = 0;
};

using Contents = std::map<std::string, std::string>;

/// Slices of one block of random bytes, so that tests need not keep or compare copies.
std::string_view noise(size_t size, uint64_t seed);

class Rig final : public LocalPort {
 public:
  /// `modules` is a YAML list without its brackets and the disk. Throws the error with which mounting fails.
  Rig(Disk& disk, const std::string& modules, const std::string& mount = "kv::/lab", bool is_inspected = false);
  ~Rig() override;

  void send(const Request& request, Reply reply, void* argument) override;
  int64_t call(const Request& request) override;
  int64_t ask(const Request& /*request*/, const std::function<int64_t()>& /*own_call*/) override { return -ENOSYS; }
  bool allows(const Caller& /*caller*/) override { return true; }
  void run_until(const std::function<bool()>& is_met);
  void run_for(Duration time);
  Result<> change(const std::string& modules);

  static Request put_request(std::string_view key, std::string_view value, uint32_t flags = 0);
  int64_t put(std::string_view key, std::string_view value, uint32_t flags = 0);
  int64_t erase(std::string_view key);
  /// No value erases.
  int64_t apply(const std::vector<std::pair<std::string, std::optional<std::string_view>>>& changes);
  int64_t sync();
  /// The value, or the name of an errno between angle brackets.
  std::string get(std::string_view key, uint64_t offset = 0, size_t size = SIZE_MAX);
  std::vector<std::string> list(std::string_view prefix = "", size_t page_size = 2048);
  Contents contents();
  kv::Usage usage();

  /// A request of <weir/files.hpp>. `call` gets its answers.
  int64_t file_call(Op op, std::string_view path, files::Call& call, std::string_view target = {});
  int64_t on_path(Op op, std::string_view path, files::Call call = {}, std::string_view target = {});
  int64_t write(uint64_t handle, std::string_view bytes, uint64_t offset);

  /// Opens the runtime's liveness directory, and locks this one as a door does.
  [[nodiscard]] Descriptor hold_liveness_lock(uint64_t liveness_lock) const;

  Caller caller;
  /// Of the requests from now on.
  RequestId id{};
  bool is_replaying = false;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weir::test
