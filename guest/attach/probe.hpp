// Finds out which system calls a seccomp filter above Weir allows. Such a filter may kill the caller, as systemd's
// SystemCallFilter does, so the calls are tried in a child.
#pragma once

#include <initializer_list>

#include "base/function_ref.hpp"
#include "guest/attach/kernel.hpp"
#include "guest/attach/links.hpp"

namespace weir::guest {

/// Returns the child's wait status, or a negated errno. The child has no exit signal, so the program's own `wait` and
/// SIGCHLD handler never see it. All signals are blocked, so no handler of the program's runs in the child.
long run_in_hidden_child(FunctionRef<void()> work);

/// After unshare(CLONE_NEWPID) the next child is process 1 of the namespace, and that must be the program's own.
bool is_next_child_process_one();

/// Whether this process could call `attempt` and live. With no filter above it, nothing is tried.
bool survives(FunctionRef<void()> attempt);
/// Makes each call with arguments that the kernel refuses.
void try_calls(std::initializer_list<long> numbers);

/// The value for `safe_calls`.
uint32_t find_safe_calls();
/// The same for a governed program, which must start no child to probe. It takes what the innermost `weir run` found.
/// Failing that, it takes no call to be safe under a filter, and every call to be safe without one.
uint32_t safe_calls_without_probing(std::span<const Link> links);

}  // namespace weir::guest
