// What the executable can be started as. Each returns its exit status.
#pragma once

#include "guest/attach/filter.hpp"

namespace weir::supervisor {

/// Installs the whole filter, and becomes the program at `path`.
int launch(const char* path, char** words);

/// Becomes that command, under the interposer; see guest::exec_role.
int execute(char** words);

/// Waits for a listener, and answers its calls until no process is left under the filter.
int supervise(guest::Filter kind, bool sees_every_seek = false);

/// Holds the listener beside the supervisor, and takes over if that dies.
int stand_by();

/// Charges the bytes that `weir run --pace` finds, and keeps their processes stopped meanwhile.
int pace();

/// Becomes the two processes that tell `weir run` which signals they have received too.
int probe_signals();

}  // namespace weir::supervisor
