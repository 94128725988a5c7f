// A queue as the native API uses it: slots, tags, and room for each request's text.
#pragma once

#include <weir/weir.h>

#include "client/mapping.hpp"
#include "client/process.hpp"
#include "client/source.hpp"
#include "client/stop_signal_watcher.hpp"

namespace weir::native {

/// Its functions return what those of the C API do.
class NativeQueue {
 public:
  static Result<std::unique_ptr<NativeQueue>> open(std::shared_ptr<Source> source, uint32_t depth, size_t buffer_size);
  NativeQueue(std::shared_ptr<Source> source, uint64_t id, Mapping mapping, uint32_t depth, size_t buffer_size);
  ~NativeQueue();

  [[nodiscard]] std::span<std::byte> buffer() const { return end_.rings().buffers.first(buffer_size_); }
  [[nodiscard]] bool is_usable() const { return forks_ == fork_count() && end_.state() == QueueState::open; }
  [[nodiscard]] bool is_idle() const { return free_slots_.size() == tags_.size(); }

  int submit(std::span<const weir_request> requests);
  int reap(std::span<weir_completion> room, uint32_t least, Duration timeout);
  int descriptor();

  // For an idle queue.

  /// One request, whose data is at the start of the buffer. It leaves a message only if `is_answered` stays false.
  int64_t exchange(Description description, std::string_view path, std::string_view target, bool& is_answered,
                   StopSignalWatcher& stop);
  /// For a queue with one slot: waits for the answer, which comes at once after `stop` is requested.
  RingClient::Wait await_answer(bool is_ask, StopSignalWatcher& stop);
  /// 1 if it is granted, and 0 if it has ended without a grant.
  int ask(Message message, Op op, std::string_view path, uint64_t size);
  void report(int64_t result);

 private:
  int add_text(Description& description, std::string_view key, std::string_view context, std::string_view thread,
               std::string_view target = {});
  int failure(RingClient::Wait wait) const;
  void rearm_pipe();

  std::shared_ptr<Source> source_;
  uint64_t id_;
  Mapping mapping_;
  RingClient end_;
  size_t buffer_size_;
  size_t text_size_;
  const uint32_t forks_ = fork_count();
  std::vector<uint64_t> tags_;
  std::vector<uint16_t> free_slots_;
  Descriptor pipe_;
  bool has_caught_up_ = false;
};

}  // namespace weir::native
