// One epoch of a stack, as mapped into this process. Freestanding.
#pragma once

#include <span>
#include <weir/module.hpp>

#include "guest/shared/layout.hpp"

namespace weir {

class CallerTable;
class Clock;

struct StackView {
  const Shape* shape = nullptr;
  std::byte* state = nullptr;
  std::array<const Hooks*, max_modules> hooks{};
  std::array<Observe, max_modules> observers{};
  /// This process lacks the code of some module, and so asks the runtime although the stack is inline.
  bool lacks_code = false;
  /// Only in the runtime, and only for a store: where its callers count the reads that they make by themselves.
  const CallerTable* callers = nullptr;

  [[nodiscard]] bool is_queued() const { return shape->is_queued || __atomic_load_n(&lacks_code, __ATOMIC_ACQUIRE); }
  [[nodiscard]] const ShapeExtension& extension() const { return extension_of(*shape); }
  [[nodiscard]] Needs needs() const { return has_fallen_back() ? extension().fallback_needs : extension().needs; }
  /// Those of the modules alone. An overlay that times some channels adds durations to `needs`.
  [[nodiscard]] Needs needs_of_modules() const {
    Needs all = Needs::nothing;
    for (size_t module = 0; module < shape->module_count; ++module) all = all | extension().modules[module].needs;
    return all;
  }
  [[nodiscard]] const char* type(size_t module) const {
    const char* observer = extension().modules[module].type.data();
    return *observer != '\0' ? observer : shape->modules[module].type.data();
  }
  /// The library that holds an outside module's inline half; empty for other modules.
  [[nodiscard]] std::span<const std::byte> code(size_t module) const {
    const Slice<std::byte> slice = extension().modules[module].code;
    return {in_shape<std::byte>(slice.offset), slice.count};
  }
  [[nodiscard]] std::span<std::byte> shared(size_t module) const {
    return {state + shape->modules[module].shared_offset, extension().modules[module].shared_size};
  }
  [[nodiscard]] StateHeader& header() const { return *reinterpret_cast<StateHeader*>(state); }
  [[nodiscard]] bool is_unmounted() const { return header().epoch.load(std::memory_order_acquire) == 0; }
  /// A shape is published just before the state names its epoch, so it may be ahead. 0 wraps round, and is never
  /// current.
  [[nodiscard]] bool is_current() const { return header().epoch.load(std::memory_order_acquire) - 1 < shape->epoch; }
  [[nodiscard]] std::string_view path() const { return {in_shape<char>(shape->path.offset), shape->path.count}; }

  /// When the overlay expires; Instant::max() if there is none, or if it has expired.
  [[nodiscard]] Instant overlay_ends() const {
    const int64_t ends_ns = header().overlay_ends_ns.load(std::memory_order_relaxed);
    return ends_ns > 0 ? Instant{Duration{ends_ns}} : Instant::max();
  }
  /// Falls back to the stack's own settings if the overlay's time has passed. Reads the clock only under an overlay.
  void expire_overlay(Clock& clock) const;
  [[nodiscard]] bool has_fallen_back() const {
    return header().overlay_ends_ns.load(std::memory_order_acquire) == StateHeader::overlay_has_ended &&
           extension().fallback.count != 0;
  }
  [[nodiscard]] const ShapeModule* fallback_modules() const {
    return in_shape<ShapeModule>(extension().fallback.offset);
  }
  [[nodiscard]] const ShapeModule* modules_in_force() const {
    return has_fallen_back() ? fallback_modules() : shape->modules.data();
  }

  /// An inline module's `submit` half is const, so its object may lie in read-only memory.
  [[nodiscard]] void* object(size_t module, const ShapeModule* modules) const {
    return const_cast<std::byte*>(in_shape<std::byte>(modules[module].object_offset));
  }
  [[nodiscard]] void* object(size_t module) const { return object(module, shape->modules.data()); }

  [[nodiscard]] ModuleMemory memory(size_t module) const { return memory(module, shape->modules.data()); }
  [[nodiscard]] ModuleMemory memory(size_t module, const ShapeModule* modules) const {
    const ShapeModule& entry = modules[module];
    return {.data = in_shape<std::byte>(entry.data_offset),
            .state = state,
            .shared_offset = entry.shared_offset,
            .channel_stride = entry.channel_stride,
            .chunk_offsets = in_shape<uint32_t>(entry.chunk_table_offset),
            .shared_size = extension().modules[module].shared_size};
  }

  [[nodiscard]] ChannelCounters& counters(ChannelId channel) const {
    const auto index = static_cast<uint32_t>(channel);
    const uint32_t chunk = in_shape<uint32_t>(shape->counters_table_offset)[index / channels_per_chunk];
    return *reinterpret_cast<ChannelCounters*>(state + chunk +
                                               size_t{index % channels_per_chunk} * counters_stride(channel));
  }

  /// Whether the overlay wants the latency of each such request, so that none may spend a lease.
  [[nodiscard]] bool is_timed(const Request& request) const { return asks(request, &ChannelCounters::is_timed); }
  /// Whether the overlay wants this request paced as under `--write-back`.
  [[nodiscard]] bool writes_back(const Request& request) const {
    return moves_data(request.op) && asks(request, &ChannelCounters::writes_back);
  }

  [[nodiscard]] std::span<CounterShard> shards(ChannelId channel) const {
    return {reinterpret_cast<CounterShard*>(&counters(channel) + 1), shards_of(channel)};
  }

  [[nodiscard]] std::span<MadeChannel> made_channels() const {
    return {reinterpret_cast<MadeChannel*>(state + shape->made_channels_offset),
            shape->made_channels_offset == 0 ? 0 : max_made_channels};
  }

  [[nodiscard]] std::span<CallerUsage> usage_table() const {
    const uint32_t offset = extension().usage_offset;
    return {reinterpret_cast<CallerUsage*>(state + offset), offset == 0 ? 0 : CallerUsage::table_size};
  }
  /// Null if the runtime keeps no history.
  [[nodiscard]] CallerUsage* usage_of(const Request& request) const {
    return extension().usage_offset == 0 ? nullptr : &find_usage(request);
  }
  /// Notes a new lease for calls like `request`, which will be counted in `shard` unless that is null.
  void note_lease(const Request& request, Cost lease, CounterShard* shard) const;

  void note_process(const Request& request) const {
    if (request.caller == nullptr) return;
    auto& pids = counters(request.channel).recent_pids;
    std::atomic<uint32_t>& place = pids[request.caller->pid % pids.size()];
    if (place.load(std::memory_order_relaxed) != request.caller->pid)
      place.store(request.caller->pid, std::memory_order_relaxed);
  }

  /// See Host::channel_for.
  [[nodiscard]] ChannelId channel_for(ChannelId parent, Per per, const Caller& caller) const;
  /// Adds a finished request to its channel's counters. `calls` is 0 for the later pieces of one call.
  void count(const Request& request, uint64_t calls) const;
  void recall_leases() const { header().generation.fetch_add(1, std::memory_order_release); }

 private:
  [[nodiscard]] CallerUsage& find_usage(const Request& request) const;
  [[nodiscard]] bool asks(const Request& request, std::atomic<bool> ChannelCounters::*flag) const {
    return (counters(request.options_channel).*flag).load(std::memory_order_relaxed) && !has_fallen_back();
  }

  template <class T>
  [[nodiscard]] const T* in_shape(uint32_t offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(shape) + offset);
  }
};

class Clock {
 public:
  virtual Instant now() = 0;

 protected:
  ~Clock() = default;
};

inline void StackView::expire_overlay(Clock& clock) const {
  int64_t ends_ns = header().overlay_ends_ns.load(std::memory_order_relaxed);
  if (ends_ns <= 0 || clock.now() < Instant{Duration{ends_ns}}) return;
  // It fails if the runtime has renewed the overlay meanwhile. Nobody needs waking, since no sleep outlasts an overlay.
  if (header().overlay_ends_ns.compare_exchange_strong(ends_ns, StateHeader::overlay_has_ended)) recall_leases();
}

/// Serves a stack's modules for one step, during which time stands still: the clock is read once at most.
class StackHost final : public Host {
 public:
  /// It `runs` for a module that may block.
  enum class Time : bool { stands, runs };

  StackHost(const StackView& stack, Clock& clock, Time time = Time::stands)
      : stack_{stack}, clock_{clock}, time_{time} {}

  Instant now() override {
    if (now_ == Instant::min() || time_ == Time::runs) now_ = clock_.now();
    return now_;
  }
  ChannelId channel_for(ChannelId parent, Per per, const Caller& caller) override {
    return stack_.channel_for(parent, per, caller);
  }
  uint32_t lease_generation() override { return stack_.header().generation.load(std::memory_order_acquire); }
  void recall_leases() override { stack_.recall_leases(); }

 private:
  const StackView& stack_;
  Clock& clock_;
  Time time_;
  Instant now_ = Instant::min();
};

}  // namespace weir
