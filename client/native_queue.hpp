// A queue as the native API uses it: slots, tags, and room for each request's text.
#pragma once

#include <weir/weir.h>

#include "client/mapping.hpp"
#include "client/process.hpp"
#include "client/source.hpp"

namespace weir::native {

/// Its functions return what those of the C API do.
class NativeQueue : public RingClient {
 public:
  static Result<std::unique_ptr<NativeQueue>> open(std::shared_ptr<Source> source, uint32_t depth, size_t buffer_size);
  NativeQueue(std::shared_ptr<Source> source, uint64_t id, Mapping mapping, uint32_t depth, size_t buffer_size);
  ~NativeQueue();

  [[nodiscard]] std::span<std::byte> buffer() const { return rings().buffers.first(buffer_size_); }
  [[nodiscard]] bool is_usable() const { return forks_ == fork_count() && state() == QueueState::open; }

  int submit(std::span<const weir_request> requests);
  int reap(std::span<weir_completion> room, uint32_t least, Duration longest);
  int descriptor();

  /// For a blocking call, on an idle queue. It leaves a message only if no answer came.
  Answer exchange(Description description, std::string_view path, std::string_view target, Waiter& waiter);
  int check_text(size_t size) const;
  /// Why a wait has ended with no answer.
  int failure(Wait outcome) const;

 private:
  [[nodiscard]] bool is_idle() const { return free_slots_.size() == tags_.size(); }
  void rearm_pipe();

  std::shared_ptr<Source> source_;
  uint64_t id_;
  Mapping mapping_;
  size_t buffer_size_;
  size_t text_size_;
  const uint32_t forks_ = fork_count();
  std::vector<uint64_t> tags_;
  std::vector<uint16_t> free_slots_;
  Descriptor pipe_;
  bool has_caught_up_ = false;
};

}  // namespace weir::native
