// What the methods have in common.
#pragma once

#include "runtime/control/methods.hpp"
#include "runtime/mount/transaction.hpp"

namespace weir::control {

template <class Params>
Result<Params> params_of(const Call& call) {
  Warnings none;
  return Codec<Params>::read(call.params, none);
}

/// The fields of `Base`, and some more.
template <class Base, class... Fields>
constexpr auto with(Fields... fields) {
  return std::tuple_cat(Base::fields, std::tuple{fields...});
}

struct StackParams {
  std::string stack;
  static constexpr auto fields = std::tuple{required_field("stack", &StackParams::stack, "The stack's name")};
};

struct EditParams : StackParams {
  std::optional<uint64_t> version;
  static constexpr auto fields =
      with<StackParams>(field("version", &EditParams::version, "Refuse unless the stack is at this one"));
};

inline Result<Draft*> draft_of(Call& call, const EditParams& params) {
  return call.edits.edit(*WEIR_TRY(call.runtime.stack(call.peer, params.stack)), params.version);
}

/// The answer to an edit.
inline Value edited(const Draft& draft) {
  Value answer;
  answer.add("version", draft.version());
  return answer;
}

struct SomeStacksParams {
  std::optional<std::string> stack;
  static constexpr auto fields = std::tuple{field("stack", &SomeStacksParams::stack, "Only this stack")};
};

inline Result<std::vector<LiveStack*>> stacks_of(const Call& call, const SomeStacksParams& params) {
  return params.stack ? std::vector{WEIR_TRY(call.runtime.stack(call.peer, *params.stack))}
                      : call.runtime.stacks(call.peer);
}

/// Adds `"stacks"` to `answer`: what `describe` says of each stack that the call asks about.
template <class Describe>
Result<Value> describe_stacks(const Call& call, const SomeStacksParams& params, Value answer, Describe describe) {
  std::vector<Value>& list = answer.add("stacks", Value::list()).items;
  const std::vector<LiveStack*> stacks = WEIR_TRY(stacks_of(call, params));
  for (LiveStack* stack : stacks) list.push_back(WEIR_TRY(Result<Value>{describe(*stack)}));
  return answer;
}

inline Value time_now() { return Value::map({{"time_ns", Moment::now().steady.time_since_epoch().count()}}); }

struct StackTextParams {
  Value text;
  std::string file;
  static constexpr auto fields =
      std::tuple{field("text", &StackTextParams::text, "A stack file's text"),
                 field("file", &StackTextParams::file, "What to call that text in messages; it is never opened")};
};

/// The stack that a call gives, either as text or as the object in the parameter `object_key`.
Result<Value> document_of(const StackTextParams& params, const Value& object, const char* object_key);

Value warnings_of(const Plan& plan, const std::string& file);

/// `user N, pid N`, for the log.
std::string who(const Peer& peer);

// Each of these files has a table of its methods.
std::vector<Method> change_methods();
std::vector<Method> attach_methods();
std::vector<Method> channel_methods();
std::vector<Method> reading_methods();
std::vector<Method> monitoring_methods();
std::vector<Method> history_methods();

}  // namespace weir::control
