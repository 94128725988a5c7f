// What a call that moves no data is about, as its wrapper describes it.
#pragma once

#include <fcntl.h>

#include "guest/door/admission.hpp"
#include "guest/door/answers.hpp"
#include "guest/door/stop_signals.hpp"

namespace weir::intercept {

using guest::AnswerForm;

/// A path, or with none the descriptor itself. <weir/call.hpp> explains the other members.
struct Target {
  int descriptor = AT_FDCWD;
  const char* path = nullptr;
  /// The variable from which the call takes its path, for a redirect to change. Null if the call cannot be redirected.
  const char** variable = nullptr;
  uint32_t flags = 0;
  uint64_t argument = 0;
  uint64_t offset = unknown_offset;
  /// A symlink's text.
  const char* text = nullptr;
  /// Where an answer goes. Without a form, the call takes none.
  std::optional<AnswerForm> form{};
  void* buffer = nullptr;
  size_t buffer_size = 0;
  bool is_timed = true;
  /// For an open that copes with a cache's copy of a directory, which is a file: set while its path is that copy.
  bool* is_listing = nullptr;
  /// For an open: the call only makes a descriptor, so it can be undone by a close.
  bool is_plain_open = false;
  /// For an implied call.
  CopyUse copy{};
  StopCheck stop{};

  Target& with(long kernel_flags, uint64_t its_argument = 0) {
    flags |= static_cast<uint32_t>(kernel_flags) & call_flag::kernel_flags;
    argument = its_argument;
    return *this;
  }
  Target& itself() { return with(AT_SYMLINK_NOFOLLOW, argument); }
  Target& setting(bool sets = true) {
    flags |= sets ? call_flag::sets : 0;
    return *this;
  }
  Target& from(off_t its_offset) {
    offset = static_cast<uint64_t>(its_offset);
    return *this;
  }
  Target& leading_to(const char* its_text) {
    text = its_text;
    return *this;
  }
  Target& into(AnswerForm its_form, void* its_buffer = nullptr, size_t size = 0) {
    form = its_form;
    buffer = its_buffer;
    buffer_size = size;
    return *this;
  }
  Target& into_stat(void* status) { return into(AnswerForm::stat, status, sizeof(struct stat)); }

  /// Its side of the call, but for the paths.
  [[nodiscard]] guest::Side side(Op op) const;
  /// False if it is about the descriptor.
  [[nodiscard]] bool has_name() const;
};

inline Target named(int directory, const char*& path) { return {directory, path, &path}; }
inline Target named(const char*& path) { return named(AT_FDCWD, path); }
inline Target opened(int descriptor) { return {descriptor}; }

/// Makes `sides` those of a rename or link: each has the other's path for its `target`.
inline void pair_up(std::array<guest::Side, 2>& sides) {
  sides[0].target = sides[1].path;
  sides[1].target = sides[0].path;
  sides[1].flags |= call_flag::is_second_path | (sides[0].flags & call_flag::kernel_flags);
}

}  // namespace weir::intercept
