// The Context that a module receives with each request, and the Verdict that the module returns. Freestanding.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <weir/call.hpp>

namespace weir {

struct Verdict {
  enum class Action : uint8_t { forward, grant, resume, divide, done, hold, compute, block };

  Action action;
  ModuleIndex next = no_module;
  uint64_t argument = 0;
};

/// Pass the request to the following module, or to the module `next`.
constexpr Verdict forward(ModuleIndex next = no_module) { return {Verdict::Action::forward, next}; }

/// The caller may now make the system call itself.
constexpr Verdict grant() { return {Verdict::Action::grant}; }

/// Submit the request to this module again at `time`, or sooner if the stack's options change.
constexpr Verdict resume_at(Instant time) {
  return {Verdict::Action::resume, no_module, static_cast<uint64_t>(time.time_since_epoch().count())};
}

/// From a limit that has charged nothing yet: resubmit `instalment` bytes at a time. Each instalment passes every limit
/// before the executor starts the next instalment, so the waits of limits in series do not add up.
constexpr Verdict divide(Bytes instalment) { return {Verdict::Action::divide, no_module, instalment.count}; }

/// The request ends here, with the bytes that moved or a negated errno. In front of `passthrough`, only an errno keeps
/// the program from making its call.
constexpr Verdict done(int64_t result) { return {Verdict::Action::done, no_module, static_cast<uint64_t>(result)}; }

/// A result on which the door kills the calling process with SIGKILL, before the call is made.
inline constexpr int64_t kills_caller = -4000;

// The next three are for modules that run queued.

/// The module keeps the request until it calls Executor::release.
constexpr Verdict hold() { return {Verdict::Action::hold}; }

/// Call the module's `work` on the worker of the request's queue, while the stack goes on serving others.
constexpr Verdict compute() { return {Verdict::Action::compute}; }

/// Call the module's `work` on a separate thread, where `work` may block. From an inline module that needs
/// `copies`: call `submit` again in the program's own thread, with CopyState::blocking. If the door cannot allow that,
/// the request goes on.
constexpr Verdict block() { return {Verdict::Action::block}; }

/// An array within the flat data that the module's `configure` stored with Setup::store.
template <class T>
struct Slice {
  uint32_t offset = 0;
  uint32_t count = 0;
};

/// The caller attribute by which a `per` rule splits a channel: `per: user` makes one channel for each user.
enum class Per : uint8_t { user, group, job };
constexpr std::array<const char*, 3> option_names(Per /*unused*/) { return {"user", "group", "job"}; }

/// What an executor does for modules.
class Host {
 public:
  virtual Instant now() = 0;
  /// This caller's child channel of `parent`, or `parent` itself if the stack has no room for another channel.
  virtual ChannelId channel_for(ChannelId parent, Per per, const Caller& caller) = 0;
  /// A lease is valid only while this number stays the same.
  virtual uint32_t lease_generation() = 0;
  virtual void recall_leases() = 0;

 protected:
  ~Host() = default;
};

/// Per-channel memory is allocated for this many channels at a time.
inline constexpr uint32_t channels_per_chunk = 16;

/// Where one module's memory lies in this process.
struct ModuleMemory {
  const std::byte* data = nullptr;
  std::byte* state = nullptr;
  uint32_t shared_offset = 0;
  uint32_t channel_stride = 0;
  const uint32_t* chunk_offsets = nullptr;
  uint32_t shared_size = 0;
};

/// The range of request sizes that take the same route through a stack.
struct SizeRange {
  Bytes least{0};
  Bytes most{UINT64_MAX};
};

class Context {
 public:
  Context(Host& host, const ModuleMemory& memory, std::byte* scratch = nullptr, SizeRange* sizes = nullptr,
          CallState* call = nullptr)
      : host_{&host}, memory_{&memory}, scratch_{scratch}, sizes_{sizes}, call_{call} {}

  /// Reads the clock, which costs more than the rest of a request together. Call it only when the time matters.
  [[nodiscard]] Instant now() const { return host_->now(); }
  [[nodiscard]] Host& host() const { return *host_; }

  template <class T>
  [[nodiscard]] std::span<const T> data(Slice<T> slice) const {
    return {reinterpret_cast<const T*>(memory_->data + slice.offset), slice.count};
  }
  [[nodiscard]] std::string_view text(Slice<char> slice) const { return {data(slice).data(), slice.count}; }

  /// The module's `Shared`: one instance for all processes, initially zero, kept while the module is in the stack. Any
  /// client may write to it, and any client may die at any instruction.
  template <class T>
  [[nodiscard]] T& shared() const {
    return *reinterpret_cast<T*>(memory_->state + memory_->shared_offset);
  }

  /// The module's `Shared`, and after it what the module added with Setup::reserve.
  [[nodiscard]] std::span<std::byte> shared_bytes() const {
    return {memory_->state + memory_->shared_offset, memory_->shared_size};
  }

  /// The module's `PerChannel` for `channel`. The rules of `shared` apply.
  template <class T>
  [[nodiscard]] T& per_channel(ChannelId channel) const {
    const auto index = static_cast<uint32_t>(channel);
    return *reinterpret_cast<T*>(memory_->state + memory_->chunk_offsets[index / channels_per_chunk] +
                                 size_t{index % channels_per_chunk} * memory_->channel_stride);
  }

  /// The module's `Scratch` in this request. It is uninitialized until the module writes it.
  template <class T>
  [[nodiscard]] T& scratch() const {
    return *reinterpret_cast<T*>(scratch_);
  }

  /// A `repeatable` module that looked at the request's size calls this with the sizes that get the same verdict.
  void holds_for(SizeRange range) const {
    if (sizes_ == nullptr) return;
    if (range.least > sizes_->least) sizes_->least = range.least;
    if (range.most < sizes_->most) sizes_->most = range.most;
  }

  /// In `complete`: how long the call took, without its waits for limits. Zero if the door does not learn that.
  [[nodiscard]] Duration duration() const { return call_ != nullptr ? call_->duration : Duration{}; }

  /// Has the door make the call on the absolute path `directory` + `rest`. The request goes on to the next module, with
  /// the path that the program named. If several modules redirect it, the first decides.
  [[nodiscard]] Verdict redirect(std::string_view directory, std::string_view rest = {}) const {
    if (!has_room()) return done(-EOPNOTSUPP);
    if (call_->outcome == CallState::Outcome::redirected) return forward();
    if (directory.size() + rest.size() >= call_->room.size()) return done(-ENAMETOOLONG);
    call_->size = 0;
    for (const std::string_view part : {directory, rest}) append(part.data(), part.size());
    call_->outcome = CallState::Outcome::redirected;
    return forward();
  }

  /// Null unless a program makes the call, and the module runs inline.
  [[nodiscard]] CopyState* copy_state() const { return call_ != nullptr ? &call_->copy : nullptr; }
  /// Has the door open a copy, whose path is these parts, in place of the source. No later module sees the request.
  [[nodiscard]] Verdict copy(std::initializer_list<std::string_view> parts, uint64_t tag) const {
    size_t size = 0;
    for (const std::string_view part : parts) size += part.size();
    if (!has_room() || size >= call_->room.size() || call_->outcome != CallState::Outcome::unchanged) return forward();
    call_->size = 0;
    for (const std::string_view part : parts) append(part.data(), part.size());
    call_->outcome = CallState::Outcome::copied;
    call_->copy.tag = tag;
    return grant();
  }

  // These end the request with an answer, and the call is not made. Where the door can take no answer, as in front of a
  // store, the request goes on instead. To answer with an error, return `done`.

  /// An access succeeds, or a readdir gets the entries that `add_entry` took. None ends the listing.
  [[nodiscard]] Verdict answer() const {
    if (!has_room()) return forward();
    begin_answer();
    return done(0);
  }
  /// For a readlink.
  [[nodiscard]] Verdict answer(std::string_view text) const {
    if (!has_room()) return forward();
    if (text.size() > call_->room.size()) return done(-ENAMETOOLONG);
    begin_answer();
    append(text.data(), text.size());
    return done(0);
  }
  /// For a stat.
  [[nodiscard]] Verdict answer(const struct stat& status) const {
    return answer({reinterpret_cast<const char*>(&status), sizeof status});
  }
  /// For a readdir: `type` is as `d_type`, and the listing goes on at the offset `next`, from 1 to INT32_MAX. False if
  /// there is no room for the entry. Return `answer()` afterwards.
  [[nodiscard]] bool add_entry(std::string_view name, uint64_t inode, uint8_t type, uint32_t next) const {
    if (!has_room() || name.size() > files::longest_name) return false;
    begin_answer();
    dirent64 entry{inode, next, 0, type, {}};
    entry.d_reclen = static_cast<uint16_t>((offsetof(dirent64, d_name) + name.size() + 8) / 8 * 8);
    if (entry.d_reclen > call_->room.size() - call_->size) return false;
    std::copy_n(name.data(), name.size(), entry.d_name);
    append(&entry, entry.d_reclen);
    return true;
  }

 private:
  [[nodiscard]] bool has_room() const { return call_ != nullptr && !call_->room.empty(); }
  void begin_answer() const {
    if (std::exchange(call_->outcome, CallState::Outcome::answered) != CallState::Outcome::answered) call_->size = 0;
  }
  void append(const void* bytes, size_t size) const {
    std::copy_n(static_cast<const std::byte*>(bytes), size, call_->room.data() + call_->size);
    call_->size += size;
  }

  Host* host_;
  const ModuleMemory* memory_;
  std::byte* scratch_;
  SizeRange* sizes_;
  CallState* call_;
};

}  // namespace weir
