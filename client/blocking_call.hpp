// One blocking call of libweir on a block, key-value or file stack: over a queue from the stack's pool, or
// through the port of a hosted stack.
#pragma once

#include <weir/key_value.hpp>

#include "client/native_stack.hpp"
#include "client/stop_signal_watcher.hpp"
#include "guest/door/file_client.hpp"

namespace weir::native {

/// Its functions return what those of the C API do.
class BlockingCall final : public guest::FileClient {
 public:
  explicit BlockingCall(NativeStack& stack);
  ~BlockingCall() { release(); }

  /// One request whose data is the caller's own memory: what a write sends, or else room for the answer.
  int64_t carry_out(Request& request);
  /// Like `transfer`, for a stack that has a port. The store reads or writes the caller's memory itself.
  int64_t transfer_in_place(Op op, const guest::Place& file, std::span<std::byte> data, uint64_t offset, bool appends);
  /// One request with `size` bytes of data. `before` fills them in, and `after` is shown them with the result.
  int64_t exchange_data(const Description& description, size_t size, std::string_view path, std::string_view target,
                        FunctionRef<void(std::byte*)> before, FunctionRef<void(const std::byte*, int64_t)> after);
  /// Leaves a message for an error that has none yet. With the verb "get", it is "cannot get PATH in STACK: cause".
  int64_t explain(int64_t result, const char* verb, std::string_view path) const;

  /// The error of the latest request that failed, even if a transfer's earlier pieces had moved; or 0.
  [[nodiscard]] int64_t error() const { return error_; }
  /// Whether that error is the queue's or the runtime's, and so has left its message.
  [[nodiscard]] bool is_explained() const { return is_explained_; }

 private:
  int64_t call_port(Request& request);
  int reserve(size_t size) override;
  void release() override;
  int64_t exchange(Description description, std::string_view path, std::string_view target) override;

  NativeStack& stack_;
  std::unique_ptr<NativeQueue> queue_;
  /// In place of the queue's buffer, for a stack that has a port.
  kv::Buffer buffer_;
  StopSignalWatcher waiter_;
  int64_t error_ = 0;
  bool is_explained_ = false;
  bool is_kept_ = true;
};

/// `/data` of `fs::/data`.
inline std::string_view mount_point_of(const NativeStack& stack) {
  const std::string_view name = stack.source()->facts.mount;
  return name.substr(name.find("::") + 2);
}

}  // namespace weir::native
