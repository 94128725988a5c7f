// Finds things in a stack's document. A module is found by its role, and the role says which options it has:
// `rules` for one that classifies, and `channels` for one that limits or schedules.
#pragma once

#include "runtime/plan/plan.hpp"

namespace weir {

/// The options of a module that limits, for the whole stack and for each channel.
inline constexpr std::array limit_keys{"rate", "read", "write", "iops", "meta", "burst"};

/// The text of a map's entry; empty if there is none.
const std::string& text_at(const Value& map, std::string_view key);

std::vector<Value>& modules_of(Value& document);
Result<const ModuleType*> type_of(const Value& module);
bool has_role(const Value& module, Role role);

/// An error says which id was probably meant.
Result<Value*> module_with_id(Value& document, const std::string& id);
/// The first with that role, or else the module `id`, which must have it.
Result<Value*> module_with_role(Value& document, Role role, const std::optional<std::string>& id = {});

/// Refuses the keys that place a module in its stack.
Result<> check_is_option(std::string_view key);

std::vector<Value>& rules_of(Value& classifier);
/// The same for two rules that match the same requests and put them in the same channel, however they are written.
std::string rule_key(const Value& rule, const ModuleType& classifier);

/// What it takes to turn one normal form into another, a line for each thing.
std::vector<std::string> differences(const Value& before, const Value& after);

}  // namespace weir
