#include "tools/weir/queued_options.hpp"

#include <sched.h>

#include <sstream>

#include "base/messages.hpp"
#include "runtime/queues/mapping_guard.hpp"

namespace weir::cli {
namespace {

template <class T>
Result<> read(const Arguments& arguments, const std::string& option, T& value, T least, T most) {
  if (!arguments.has(option)) return {};
  value = WEIR_TRY(arguments.value_or(option, value));
  if (value >= least && value <= most) return {};
  return bad_input({}, "{} runs from {} to {}", option, Codec<T>::write(least).text, Codec<T>::write(most).text);
}

Result<std::vector<uint32_t>> cpus_in(const std::string& list) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return system_failure("--pin: cannot list the CPUs");
  std::vector<uint32_t> cpus;
  std::istringstream words{list + ','};
  for (std::string word; std::getline(words, word, ',');) {
    const uint32_t cpu = WEIR_TRY(parse_option<uint32_t>("--pin", word));
    if (!CPU_ISSET(cpu, &allowed)) return bad_input({}, "--pin: this process may not run on CPU {}", cpu);
    cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

std::vector<Option> with_queued_options(std::vector<Option> others) {
  others.insert(others.end(),
                {{"--workers", "N", "Threads that serve queued stacks; by default one for each core, from 2 to 8"},
                 {"--policy", "NAME", "How queues are assigned to workers: dynamic, the default, or round_robin"},
                 {"--pin", "CPUS", "Pin the workers to these CPUs in turn, such as 2,3"},
                 {"--grant-deadline", "TIME", "How long a program's own call keeps its place in a scheduler; 1s"},
                 {"--max-clients", "N", "Processes that may have queues; 1024"},
                 {"--max-queues", "N", "Queues, of all clients together; 4096"},
                 {"--max-memory", "SIZE", "Memory of all queues together; 2GiB"}});
  return others;
}

Result<QueuedOptions> queued_options(const Arguments& arguments) {
  constexpr uint32_t most_queues = MappingGuard::most_guards;
  QueuedOptions options;
  WEIR_TRY(read(arguments, "--workers", options.workers, 1U, max_workers));
  WEIR_TRY(read(arguments, "--policy", options.policy, Policy::dynamic, Policy::round_robin));
  WEIR_TRY(read<Duration>(arguments, "--grant-deadline", options.grant_deadline, 1ms, 24h));
  WEIR_TRY(read(arguments, "--max-clients", options.max_clients, 1U, most_queues));
  WEIR_TRY(read(arguments, "--max-queues", options.max_queues, 1U, most_queues));
  WEIR_TRY(read(arguments, "--max-memory", options.max_memory, 1_MiB, 16384_GiB));
  if (const auto list = arguments.value("--pin")) options.cpus = WEIR_TRY(cpus_in(*list));
  return options;
}

}  // namespace weir::cli
