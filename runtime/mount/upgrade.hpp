// New builds of modules, and builds that crash.
#pragma once

#include "runtime/mount/live_stack.hpp"

namespace weir {

/// Moves every instance in `stacks` to the module in `bytes`, of the file `library`, or else leaves all as they were.
/// A copy stays in the runtime's `directory`, for a restart. Returns `{"type", "stacks": [NAME]}`.
/// No old build is unloaded unless `may_unload`, which says that no other stack still has modules.
Result<Value> upgrade(const std::vector<LiveStack*>& stacks, const std::string& library, const std::string& bytes,
                      const std::filesystem::path& directory, bool may_unload);

/// For a daemon that starts: loads the builds that a killed daemon was upgraded to, and sets aside the types that keep
/// crashing it. Returns what the log should say.
std::vector<std::string> recover_libraries(const std::filesystem::path& directory);
/// Removes the copies and the record of crashes.
void forget_libraries(const std::filesystem::path& directory);

/// Takes the modules whose types are set aside out of the draft. That fails for a stack that owns its data, which
/// would be misread or damaged without them.
Result<> leave_out_types_set_aside(Draft& draft);

}  // namespace weir
