// The job and the account that a program says it belongs to. Freestanding.
#pragma once

#include <cstdlib>

#include "guest/attach/fixed_text.hpp"

namespace weir::guest {

inline constexpr const char* slurm_job_variable = "SLURM_JOB_ID";

struct LabelVariables {
  const char* own;
  const char* slurm;
  /// Holds `ID:NAME` if Weir has set `own` to NAME inside the Slurm job ID. A job inherits the environment of the job
  /// that submits it, and must not take that one's name.
  const char* scope;
};

inline constexpr LabelVariables job_variables{"WEIR_JOB", slurm_job_variable, "WEIR_JOB_SCOPE"};
inline constexpr LabelVariables account_variables{"WEIR_ACCOUNT", "SLURM_JOB_ACCOUNT", "WEIR_ACCOUNT_SCOPE"};

struct Label {
  std::string_view name{};
  /// The Slurm job in which the name holds; empty if it holds in all.
  std::string_view slurm_job{};

  [[nodiscard]] bool holds_in(std::string_view other_job) const {
    return slurm_job.empty() || other_job.empty() || slurm_job == other_job;
  }
};

/// `value_of(name)` gives a variable's value as a string_view, which is empty if it is not set.
template <class ValueOf>
Label label_in(const LabelVariables& variables, ValueOf value_of) {
  const std::string_view slurm_job = value_of(slurm_job_variable);
  if (const std::string_view name = value_of(variables.own); !name.empty()) {
    std::string_view scoped_name = value_of(variables.scope);
    const std::string_view scope = take_until(scoped_name, ":");
    const Label own{name, scoped_name == name ? scope : std::string_view{}};
    if (own.holds_in(slurm_job)) return own;
  }
  return {value_of(variables.slurm), slurm_job};
}

/// In this process's environment.
inline Label own_label(const LabelVariables& variables) {
  return label_in(variables, [](const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return std::string_view{value != nullptr ? value : ""};
  });
}

}  // namespace weir::guest
