#include "runtime/mount/declared_jobs.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>

namespace weir {

void DeclaredJobs::declare(const std::string& job, std::optional<Duration> period, std::optional<bool> is_in_phase,
                           uint32_t pid) {
  constexpr size_t most_processes = 4096;
  if (jobs_.size() == most_jobs && !jobs_.contains(job)) {
    jobs_.erase(std::ranges::min_element(jobs_, {}, [](const auto& entry) { return entry.second.last_heard; }));
  }
  Job& known = jobs_[job];
  known.last_heard = ++declaration_count_;
  if (period) known.period = period;
  if (is_in_phase) std::erase(known.processes_in_phase, pid);
  if (is_in_phase == true && known.processes_in_phase.size() < most_processes) known.processes_in_phase.push_back(pid);
}

Value DeclaredJobs::list() {
  // 0 is a process of another pid namespace, whose death cannot be seen.
  const auto is_dead = [](uint32_t pid) {
    return pid != 0 && ::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH;
  };
  Value list = Value::list();
  for (auto& [name, job] : jobs_) {
    std::erase_if(job.processes_in_phase, is_dead);
    if (!job.period && job.processes_in_phase.empty()) continue;
    list.items.push_back(
        Value::map({{"job", name},
                    {"period_seconds", job.period ? std::chrono::duration<double>{*job.period}.count() : Value{}},
                    {"in_phase", !job.processes_in_phase.empty()}}));
  }
  return list;
}

}  // namespace weir
