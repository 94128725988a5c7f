// When the supervisor may make a call in a thread's place: only if the kernel would treat the two alike.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

/// What the kernel goes by when a thread makes a file call. The thread cannot change it while its call waits.
class Credentials {
 public:
  explicit Credentials(const Task& task);

  /// Why the supervisor must not make a call of this kind for the thread; empty if it may.
  [[nodiscard]] std::string_view obstacle(Op op) const;
  [[nodiscard]] mode_t umask() const;
  /// False if an open might fail with EMFILE, which the supervisor would learn only after it had made the file.
  [[nodiscard]] bool has_spare_descriptor() const;
  /// Before Linux 6.18, a signal that comes just before the supervisor's answer restarts the call all the same. False
  /// on such a kernel if the thread handles a signal that comes in the normal course of a program.
  [[nodiscard]] bool is_safe_from_restart() const;

 private:
  const Task& task_;
  std::string status_;
};

/// Whether `is_safe_from_restart` is true of every thread.
bool keeps_every_answer();
/// Before Linux 5.19 any signal, a stop or a freeze restarts a call at any moment, and the supervisor may never learn
/// that its answer was lost. It then makes no call that must not be made twice, and times none.
bool are_waits_interruptible();

/// Before landlock_restrict_self. /proc does not show a Landlock domain, so the process gets a mark that its children
/// inherit as they do the domain.
void mark_as_landlocked(const Task& task);

/// Whether closing a copy of the descriptor may write the file's dirty pages out, as on NFS and FUSE.
bool flushes_on_close(Task& task, int descriptor, const OpenFile& file);
/// A copy of a descriptor on which the supervisor may make a call of this kind; none if it may not.
ScopedDescriptor borrow_for(Task& task, int descriptor, Op op);

/// Gives the supervisor this umask. All its threads share one, so it waits for those that use another.
class ScopedUmask {
 public:
  explicit ScopedUmask(mode_t mask);
  ScopedUmask(const ScopedUmask&) = delete;
  ScopedUmask& operator=(const ScopedUmask&) = delete;
  ~ScopedUmask();
};

}  // namespace weir::supervisor
