// Finds things in a stack's document. A module is found by its role, and the role says which options it has:
//
//   classifies   `rules`, a list of ClassifierRule (weir/match.hpp)
//   limits       each of `limit_keys`, for the whole stack and in `channels.NAME`; and `cost`, a CostModel
//   schedules    `channels.NAME.priority` and `channels.NAME.weight`, if it declares them
#pragma once

#include "base/fields.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

/// The options of a module that limits, for the whole stack and for each channel.
inline constexpr std::array limit_keys{"rate", "read", "write", "iops", "meta", "burst"};

std::vector<Value>& modules_of(Value& document);
Result<const ModuleType*> type_of(const Value& module);
bool has_role(const Value& module, Role role);

/// An error says which id was probably meant.
Result<Value*> module_with_id(Value& document, const std::string& id);
/// The module `id`, which must have the role; without an id, the first module with the role.
Result<Value*> module_with_role(Value& document, Role role, const std::optional<std::string>& id = {});

/// Refuses `id` and `type`, which identify a module and are not options.
Result<> check_is_option(std::string_view key);

std::vector<Value>& rules_of(Value& classifier);
/// The same for two rules that match the same requests and put them in the same channel, however they are written.
std::string rule_key(const Value& rule);

/// The changes that turn one normal form into another, one on each line.
std::vector<std::string> differences(const Value& before, const Value& after);

}  // namespace weir
