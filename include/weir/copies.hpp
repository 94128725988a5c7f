// What a door and a module share when the module serves local copies of files. Freestanding.
//
// The door opens a copy in place of its source, asks the module before each use of the descriptor whether the copy
// still stands for the source, and moves the descriptor to the source if not. Such a module runs only inline.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <weir/hash.hpp>
#include <weir/request.hpp>

namespace weir {

/// The copy of /share/a is DIRECTORY/.weir-copies/share/a. So any process can tell what an inherited descriptor, or its
/// own executable, stands for.
inline constexpr std::string_view copies_folder = "/.weir-copies";

/// Beside it. A door makes symbolic links here, to start a copy under the name by which it was called.
inline constexpr std::string_view aliases_folder = "/aliases";

/// Empty unless `path` lies among copies.
constexpr std::string_view source_of_copy(std::string_view path) {
  const size_t at = path.find(copies_folder);
  if (at == std::string_view::npos) return {};
  path.remove_prefix(at + copies_folder.size());
  return path.starts_with('/') ? path : std::string_view{};
}

/// Tells a copy from every other, and from itself once it has been cut or written to. Never 0.
constexpr uint64_t tag_of_copy(const struct stat& copy) {
  const uint64_t time = mix(static_cast<uint64_t>(copy.st_mtim.tv_sec), static_cast<uint64_t>(copy.st_mtim.tv_nsec));
  return mix(mix(time, copy.st_ino), static_cast<uint64_t>(copy.st_size)) | 1U;
}

/// The kernel, past every wrapper.
class Kernel {
 public:
  /// Returns a negated errno on failure.
  template <class... Arguments>
  long call(long number, Arguments... arguments) {
    return make_call(number, {(long)arguments...});  // NOLINT(google-readability-casting): pointers and integers alike
  }

 protected:
  ~Kernel() = default;
  virtual long make_call(long number, const std::array<long, 6>& arguments) = 0;
};

/// What a module may do while it is allowed to block.
class Blocking : public Kernel {
 public:
  /// Takes a request of the module's own through the modules after it, and waits for their limits. The module then
  /// makes the call itself. False if the call must not be made.
  virtual bool admit(const Request& request) = 0;
  /// Tells the program's user.
  virtual void say(std::string_view message) = 0;

 protected:
  ~Blocking() = default;
};

/// For a module's `background`, which the runtime's own threads call again and again.
class Background : public Blocking {
 public:
  /// Sleeps while `word`, in the module's `Shared`, is `seen`. To end the sleep, raise the word and wake it as a futex.
  virtual void wait(std::atomic<uint32_t>& word, uint32_t seen) = 0;

 protected:
  ~Background() = default;
};

/// What the door can take for one path of a call.
struct CopyUse {
  /// The call's result depends on `path` alone, so an answer or an error that was remembered will do.
  bool takes_answer : 1 = false;
  /// For an open. With O_DIRECTORY, the copy is a file that holds what getdents64 would give.
  bool takes_copy : 1 = false;
  /// The kernel would fail with ENOTDIR unless the path is a directory.
  bool needs_directory : 1 = false;
  /// For an implied readlink: the directories of `path` have not been looked at. Answer only if none is a link.
  bool is_unresolved : 1 = false;
  /// All of the file is about to be mapped or run.
  bool maps : 1 = false;
  /// The door compares the copy with its tag once that is open. Otherwise it is compared beforehand.
  bool checks_copy : 1 = false;
  /// The door reports that the path no longer leads to the source of the copy with `tag`.
  bool is_source_lost : 1 = false;
  /// The program's descriptor, for a call on one.
  int descriptor = -1;
  /// Of the copy on which that descriptor is open, or 0. With Outcome::copied, the module sets it.
  uint64_t tag = 0;
};

/// Lets a thread read a copy, and answer fstat, without asking: until `*changes` moves, and for one tick of the coarse
/// clock at most.
struct CopyLease {
  static constexpr Duration longest = 10ms;

  /// 0 if there is no lease.
  uint64_t tag;
  const std::atomic<uint64_t>* changes;
  uint64_t changes_seen;
  struct stat source;
};

struct CopyState : CopyUse {
  /// Of the descriptor's file, for a change or a lock; 0 if it is not known.
  uint64_t inode = 0;
  /// False if the door allows a module no system call, so that `block()` would be in vain.
  bool may_block = false;
  /// Set while `submit` is called a second time, after it has returned `block()`.
  Blocking* blocking = nullptr;
  /// For the module to fill in, if it offers or vouches for a copy. Null if the door takes none.
  CopyLease* lease = nullptr;
  /// The module sets this to keep the descriptor on its copy, and with an answer that the source would give too.
  bool is_current = false;
  /// With a descriptor that is not current: its name has at some time been changed through Weir on this machine.
  bool is_changed_here = false;
  /// For `complete`: the copy was missing or damaged, and the door has used the source.
  bool has_failed = false;
};

}  // namespace weir
