// What an inline stack's clients do when its overlay expires and the runtime is not there to say so.
#pragma once

#include "runtime/mount/settings.hpp"

namespace weir {

/// Gives `plan`, which `settings` put in force at `time`, its fallback if it needs one. `settings.fallback` is used if
/// it still fits, so the caller resets that when the stack's own settings change.
Result<> plan_fallback(Plan& plan, Settings& settings, std::time_t time);

}  // namespace weir
