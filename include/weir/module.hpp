// The module kit. A module is a struct that fills in only what it cares about; docs/modules.md has the table.
#pragma once

#include <memory>
#include <type_traits>
#include <weir/context.hpp>
#include <weir/executor.hpp>
#include <weir/options.hpp>
#include <weir/request.hpp>
#include <weir/setup.hpp>

namespace weir {

struct UnmatchedCallers;

/// Changes only if libraries built against older headers could no longer be loaded. The kit normally grows by appending
/// members, which needs no new version: see ModuleType.
inline constexpr uint32_t kit_version = 1;

/// Lets the control API find a module without knowing its name. A driver is the last module of its stack.
enum class Role : uint8_t { none, classifies, limits, schedules, driver };

/// The functions of a module that are called for requests. All but `submit` may be null.
struct Hooks {
  const char* name;
  Verdict (*submit)(void* module, Request& request, Context& context);
  /// Called when the request has finished.
  void (*complete)(void* module, Request& request, Context& context);
  /// Called when a request that this module has delayed or holds is abandoned.
  void (*cancel)(void* module, Request& request, Context& context);
  /// Takes back tokens that were paid or leased but not used. If a lease is ending, `lease` is its full size.
  void (*refund)(void* module, const Request& request, Context& context, Cost unused, Cost lease);
  /// Returns the most that a thread may lease now, to spend on similar requests without calling the module.
  Cost (*spare)(void* module, const Request& request, Context& context);
  /// Called when a thread takes a lease.
  void (*lend)(void* module, const Request& request, Context& context, Cost lease);
  Role role;
  /// Whether similar requests get the same verdict while a lease lasts, so that the module can be skipped.
  bool repeatable;
};

/// A module with its options, in the runtime.
class Instance {
 public:
  virtual ~Instance() = default;
  /// The `module` argument of the hooks. For a module that runs inline, these bytes are copied to its clients.
  virtual std::span<std::byte> object() = 0;
  /// The options in their normal form.
  [[nodiscard]] virtual Value options() const = 0;
  /// Writes the options that live in shared memory. This cannot fail, since the change is already committed.
  virtual void activate(Context& context, const std::map<std::string, ChannelId>& channels) = 0;
  /// What a queued stack calls besides the hooks.
  virtual Service& service() = 0;
  /// Whether this instance can stay in a queued stack and keep its state, instead of being replaced by `successor`,
  /// which has the same module type.
  [[nodiscard]] virtual bool can_stand_for(const Instance& successor) const = 0;
  /// Adopts the options of a successor that `can_stand_for` accepted. `activate` is called next.
  virtual void take_options(const Instance& successor) = 0;
};

struct CounterName {
  /// As a key in JSON, and a part of a metric's name: "cache_hits". One that counts bytes ends in "_bytes".
  const char* name;
  const char* help;
};

/// What a library's entry point returns. The offsets of `size` and `version` never change.
///
/// The kit grows only at the end of this struct. The runtime accepts every size since the first release, and reads
/// missing members as zero. It refuses a larger struct, whose module may call functions that the runtime lacks. So:
///  - A new member goes last, makes the struct larger, and means "as before" when it is zero.
///  - Hooks lies in the middle and cannot grow. A new hook is a new member here.
///  - A new virtual function goes last in its class, and comes with a new member here, so that older runtimes refuse
///    the modules that may call it. The runtime calls a new function of Instance or Service only if that member is set.
struct ModuleType {
  uint32_t size;
  uint32_t version;
  Hooks hooks;
  const char* help;
  Kind takes;
  /// `none` means that the module emits the same kind of request that it received.
  Kind emits;
  bool runs_inline;
  uint32_t shared_size;
  uint32_t channel_size;
  uint32_t scratch_size;
  OptionInfo (*describe)();
  Result<std::unique_ptr<Instance>> (*configure)(const Value& options, Setup& setup);

  // The first release ended here.

  /// The module classifies, and declares `using Shared = UnmatchedCallers`.
  bool reports_unmatched;
  Needs needs;
  /// Called after each call that has passed the module, also one that a lease covered, and after a close.
  Observe observe;
  /// It has neither `submit` nor `complete`, so a door need not make a request for it.
  bool only_observes;
  /// For an inline module: work that no program waits for. Several threads of the runtime call it, each in a loop.
  void (*background)(void* module, Context& context, Background& background);
  /// The module's `Shared` begins with a `std::atomic<uint64_t>` for each. Statistics and metrics show them.
  const CounterName* counters;
  size_t counter_count;
};

/// The part of a module that runs inside programs.
struct InlineHalf {
  Hooks hooks;
  Observe observe;
};

namespace detail {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define WEIR_DECLARED_OR(name, otherwise)       \
  [] {                                          \
    if constexpr (requires { Module::name; }) { \
      return Module::name;                      \
    } else {                                    \
      return otherwise;                         \
    }                                           \
  }()
#define WEIR_SIZE_OF(Name)                               \
  []() -> uint32_t {                                     \
    if constexpr (requires { typename Module::Name; }) { \
      return sizeof(typename Module::Name);              \
    } else {                                             \
      return 0;                                          \
    }                                                    \
  }()
#define WEIR_BIND_HOOK(name)                                               \
  if constexpr (requires { &Module::name; }) {                             \
    hooks.name = Thunk<Module, &Module::name, decltype(hooks.name)>::call; \
  }
// NOLINTEND(bugprone-macro-parentheses)

template <class Module, auto member, class Hook>
struct Thunk;

template <class Module, auto member, class Returned, class... Arguments>
struct Thunk<Module, member, Returned (*)(void*, Arguments...)> {
  static Returned call([[maybe_unused]] void* module, Arguments... arguments) {
    if constexpr (std::is_member_function_pointer_v<decltype(member)>) {
      return (static_cast<Module*>(module)->*member)(arguments...);
    } else {
      return member(arguments...);
    }
  }
};

template <class Module>
constexpr bool has_submit = requires {
  &Module::submit;
};
template <class Module>
constexpr bool only_observes = !has_submit<Module> && !requires {
  &Module::complete;
};

template <class Module>
constexpr Hooks hooks_of() {
  Hooks hooks{};
  hooks.name = Module::name;
  static_assert(
      has_submit<Module> || requires { &Module::observe; }, "a module needs `submit` or `observe`");
  hooks.submit = [](void* /*module*/, Request& /*request*/, Context& /*context*/) { return forward(); };
  WEIR_BIND_HOOK(submit)
  WEIR_BIND_HOOK(complete)
  WEIR_BIND_HOOK(cancel)
  WEIR_BIND_HOOK(refund)
  WEIR_BIND_HOOK(spare)
  WEIR_BIND_HOOK(lend)
  hooks.role = WEIR_DECLARED_OR(role, Role::none);
  hooks.repeatable = WEIR_DECLARED_OR(repeatable, false) || only_observes<Module>;
  return hooks;
}

/// It gets no options, since a thread may be in a long call while its stack changes. `activate` can copy them.
template <class Module>
constexpr Observe observe_of() {
  if constexpr (!requires { &Module::observe; }) {
    return nullptr;
  } else if constexpr (std::is_convertible_v<decltype(&Module::observe), Observe>) {
    return &Module::observe;
  } else {
    return [](const Observation& ended, std::span<std::byte> shared) {
      Module::observe(ended, *reinterpret_cast<typename Module::Shared*>(shared.data()));
    };
  }
}

template <class Module>
constexpr InlineHalf inline_half_of() {
  static_assert(Module::runs_inline);
  static_assert(
      !has_submit<Module> ||
          requires(const Module& module, Request& request, Context& context) { module.submit(request, context); },
      "an inline module lies in read-only memory: make `submit` const, and keep what changes in `Shared`");
  return {hooks_of<Module>(), observe_of<Module>()};
}

template <class Module>
struct OptionsOf {
  using Type = NoOptions;
};
template <class Module>
requires requires { typename Module::Options; }
struct OptionsOf<Module> {
  using Type = typename Module::Options;
};

template <class Module>
class InstanceOf final : public Instance {
 public:
  using Options = typename OptionsOf<Module>::Type;

  static Result<std::unique_ptr<Instance>> configure(const Value& value, Setup& setup) {
    auto instance = std::make_unique<InstanceOf>();
    Warnings warnings;
    instance->options_ = WEIR_TRY(Codec<Options>::read(value, warnings));
    for (Error& warning : warnings) setup.warn(warning.where, std::move(warning.message));
    if constexpr (requires { &Module::options; }) instance->module_.options = instance->options_;
    if constexpr (requires { &Module::configure; }) WEIR_TRY(instance->module_.configure(instance->options_, setup));
    return instance;
  }

  std::span<std::byte> object() override { return std::as_writable_bytes(std::span{&module_, 1}); }
  [[nodiscard]] Value options() const override { return Codec<Options>::write(options_); }
  void activate(Context& context, const std::map<std::string, ChannelId>& channels) override {
    if constexpr (requires { &Module::activate; }) module_.activate(options_, context, channels);
  }
  Service& service() override { return service_; }
  [[nodiscard]] bool can_stand_for(const Instance& successor) const override {
    if constexpr (requires { &Module::accepts; }) {
      return module_.accepts(static_cast<const InstanceOf&>(successor).options_);
    } else {
      return options() == successor.options();
    }
  }
  void take_options(const Instance& successor) override {
    options_ = static_cast<const InstanceOf&>(successor).options_;
    if constexpr (requires { &Module::options; }) module_.options = options_;
  }

 private:
  Options options_{};
  Module module_{};
  ServiceOf<Module> service_{module_};
};

template <class Module>
constexpr ModuleType type_of() {
  constexpr bool runs_inline = WEIR_DECLARED_OR(runs_inline, false);
  static_assert(!runs_inline || std::is_trivially_copyable_v<Module>, "an inline module is copied to its clients");
  constexpr bool has_unmatched = requires { requires std::is_same_v<typename Module::Shared, UnmatchedCallers>; };
  constexpr bool observes = requires { &Module::observe; };
  decltype(ModuleType::background) background = nullptr;
  if constexpr (requires { &Module::background; }) {
    background = Thunk<Module, &Module::background, decltype(background)>::call;
  }
  std::span<const CounterName> counters;
  if constexpr (requires { Module::counters; }) counters = Module::counters;
  return {.size = sizeof(ModuleType),
          .version = kit_version,
          .hooks = hooks_of<Module>(),
          .help = WEIR_DECLARED_OR(help, ""),
          .takes = Module::takes,
          .emits = WEIR_DECLARED_OR(emits, Kind::none),
          .runs_inline = runs_inline,
          .shared_size = WEIR_SIZE_OF(Shared),
          .channel_size = WEIR_SIZE_OF(PerChannel),
          .scratch_size = WEIR_SIZE_OF(Scratch),
          .describe = Codec<typename OptionsOf<Module>::Type>::describe,
          .configure = InstanceOf<Module>::configure,
          .reports_unmatched = has_unmatched && hooks_of<Module>().role == Role::classifies,
          .needs = WEIR_DECLARED_OR(needs, Needs::nothing) | (observes ? Needs::observations : Needs::nothing),
          .observe = observe_of<Module>(),
          .only_observes = only_observes<Module>,
          .background = background,
          .counters = counters.data(),
          .counter_count = counters.size()};
}

#undef WEIR_DECLARED_OR
#undef WEIR_SIZE_OF
#undef WEIR_BIND_HOOK

}  // namespace detail
}  // namespace weir

// The linker gathers Weir's own modules: the whole ModuleType for the runtime, and only the InlineHalf for clients. An
// outside module's inline half is a small library of its own, which `weir_add_module` builds.
#if defined(WEIR_BUILD_INLINE_HALF)
#define WEIR_MODULE(Module)                                                                  \
  extern "C" [[gnu::visibility("default")]] const ::weir::InlineHalf* weir_inline_half_1() { \
    static constexpr ::weir::InlineHalf half = ::weir::detail::inline_half_of<Module>();     \
    return &half;                                                                            \
  }
#elif defined(WEIR_BUILD_CLIENT_HALF)
#define WEIR_MODULE(Module)                                                                           \
  namespace {                                                                                         \
  constexpr ::weir::InlineHalf weir_half = ::weir::detail::inline_half_of<Module>();                  \
  [[gnu::used, gnu::section("weir_halves")]] const ::weir::InlineHalf* const weir_entry = &weir_half; \
  }
#elif defined(WEIR_BUILD_BUILTIN)
#define WEIR_MODULE(Module)                                                                          \
  namespace {                                                                                        \
  constexpr ::weir::ModuleType weir_type = ::weir::detail::type_of<Module>();                        \
  [[gnu::used, gnu::section("weir_types")]] const ::weir::ModuleType* const weir_entry = &weir_type; \
  }
#else
#define WEIR_MODULE(Module)                                                           \
  extern "C" [[gnu::visibility("default")]] const ::weir::ModuleType* weir_module() { \
    static constexpr ::weir::ModuleType type = ::weir::detail::type_of<Module>();     \
    return &type;                                                                     \
  }
#endif
