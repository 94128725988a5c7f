// The methods by which a client reaches a stack's data path. None of them opens a path that the client names.

#include <charconv>

#include "base/messages.hpp"
#include "base/stack_facts.hpp"
#include "base/unix_socket.hpp"
#include "runtime/control/params.hpp"
#include "runtime/mount/declared_jobs.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/queues/queue_table.hpp"

namespace weir::control {
namespace {

/// Finds the stack with the same rights that `open_segment` uses for a stack's memory.
Result<const MountedStack*> usable_stack(const Call& call, const std::string& name) {
  Result<LiveStack*> stack = call.runtime.stack(call.peer.has_token ? Peer{} : call.peer, name);
  if (!stack && call.peer.token_owner != nullptr) stack = call.runtime.stack(*call.peer.token_owner, name);
  return &WEIR_TRY(stack)->mounted();
}

std::string decoded(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<uint8_t>(text[at]);
    if (byte == '%' && at + 2 < text.size() &&
        std::from_chars(&text[at + 1], &text[at + 2] + 1, byte, 16).ec == std::errc{}) {
      at += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

Result<Value> open_stack(Call& call) {
  const StackParams params = WEIR_TRY(params_of<StackParams>(call));
  return Codec<StackFacts>::write(WEIR_TRY(usable_stack(call, params.stack))->facts());
}

struct ModuleMemoryParams : StackParams {
  std::string module;
  static constexpr auto fields =
      with<StackParams>(required_field("module", &ModuleMemoryParams::module, "The module's id"));
};

Result<Value> open_module_memory(Call& call) {
  const auto params = WEIR_TRY(params_of<ModuleMemoryParams>(call));
  const MountedStack& stack = WEIR_TRY(call.runtime.stack(call.peer, params.stack))->mounted();
  const std::vector<PlannedModule>& modules = stack.plan().modules;
  const auto found = std::ranges::find(modules, params.module, &PlannedModule::id);
  if (found == modules.end()) return fail(Fault::not_found, "the stack has no module {}", in_quotes(params.module));
  call.passed = WEIR_TRY(stack.open_segment(SegmentName::Part::state, call.peer));
  return Value::map(
      {{"offset", stack.view().shape->modules.at(static_cast<size_t>(found - modules.begin())).shared_offset},
       {"size", found->shared_size}});
}

struct OpenQueueParams : StackParams, CallerNames {
  uint32_t layout = 0;
  uint32_t depth = 1;
  uint64_t buffers = 0;

  static constexpr auto fields = with<StackParams>(
      required_field("layout", &OpenQueueParams::layout, "The version of shared memory that it knows"),
      field("depth", &OpenQueueParams::depth, "How many requests may be in flight"),
      field("buffers", &OpenQueueParams::buffers, "The bytes of memory for their data"),
      field("program", &OpenQueueParams::program, "For rules to match, with any byte as %XX"),
      field("resolved_program", &OpenQueueParams::resolved_program, "Likewise"),
      field("job", &OpenQueueParams::job, "Likewise"), field("account", &OpenQueueParams::account, "Likewise"));
};

/// Clients that are refused ask again, so only the first few refusals of each second are logged.
void log_refusal(const Call& call, const Error& error) {
  constexpr uint32_t most_a_second = 5;
  static std::atomic<std::time_t> second;
  static std::atomic<uint32_t> count;
  if (const std::time_t now = std::time(nullptr); second.exchange(now) != now) count = 0;
  if (++count <= most_a_second) call.log(fmt::format("refused a queue to {}: {}", who(call.peer), error.message));
}

Result<Value> open_queue(Call& call) {
  const OpenQueueParams params = WEIR_TRY(params_of<OpenQueueParams>(call));
  if (params.layout != layout_version) {
    return bad_input({},
                     "the runtime's shared memory is of version {}, and the client's of {}; use the same Weir for both",
                     layout_version, params.layout);
  }
  const CallerNames names{decoded(params.program), decoded(params.resolved_program), decoded(params.job),
                          decoded(params.account)};
  const QueueSpec spec{params.depth, Bytes{params.buffers}, names};
  Result<const MountedStack*> usable = usable_stack(call, params.stack);
  // Clients take Fault::failed from this call to mean a lack of room, and would wait and try again.
  if (!usable && usable.error().fault == Fault::failed) usable.error().fault = Fault::not_found;
  const MountedStack* stack = WEIR_TRY(std::move(usable));
  // A queue is expensive to make, and under load many callers have left before their turn comes.
  if (has_hung_up(call.socket)) return fail("the caller has left");
  Result<OpenedQueue> made = call.runtime.queues().open(stack->for_queues(), call.peer, spec);
  if (!made) log_refusal(call, made.error());
  OpenedQueue opened = WEIR_TRY(std::move(made));
  call.passed = std::move(opened.segment);
  return Value::map({{"queue", opened.id}});
}

struct DeclarationParams {
  std::string job;
  std::optional<Duration> period;
  std::optional<bool> in_phase;

  static constexpr auto fields =
      std::tuple{required_field("job", &DeclarationParams::job, "The job's name"),
                 field("period", &DeclarationParams::period, "The time of one of its iterations, when it runs alone"),
                 field("in_phase", &DeclarationParams::in_phase, "The caller begins or ends an I/O phase")};
};

Result<Value> declare_job(Call& call) {
  constexpr size_t longest_name = 256;
  const auto params = WEIR_TRY(params_of<DeclarationParams>(call));
  if (params.job.size() > longest_name) return bad_input({}, "a job's name has at most 256 bytes");
  if (params.period && *params.period <= 0s) return bad_input({}, "a period is more than 0");
  call.runtime.declared_jobs().declare(params.job, params.period, params.in_phase, call.peer.pid);
  return Value::map();
}

struct PipeParams {
  uint64_t queue = 0;
  static constexpr auto fields = std::tuple{required_field("queue", &PipeParams::queue, "What open_queue answered")};
};

Result<Value> open_queue_pipe(Call& call) {
  const PipeParams params = WEIR_TRY(params_of<PipeParams>(call));
  call.passed = WEIR_TRY(call.runtime.queues().open_pipe(params.queue, call.peer));
  return Value::map();
}

}  // namespace

std::vector<Method> attach_methods() {
  return {{"declare_job", Access::client, declare_job},
          {"open_module_memory", Access::client, open_module_memory},
          {"open_queue", Access::client, open_queue},
          {"open_queue_pipe", Access::client, open_queue_pipe},
          {"open_stack", Access::client, open_stack}};
}

}  // namespace weir::control
