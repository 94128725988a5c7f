// Says what a stack would do with a request, without making one.
#pragma once

#include "runtime/plan/plan.hpp"

namespace weir {

struct ExplainParams {
  std::string path;
  std::string op = "read";
  Bytes size = 4_KiB;
  std::optional<std::string> user;
  std::optional<std::string> group;
  uint32_t pid = 0;
  std::string program;
  std::string job;
  std::string account;
  std::string thread;
  std::string context;

  static constexpr auto fields = std::tuple{
      required_field("path", &ExplainParams::path, "An absolute path with its links resolved, or a stack's name"),
      field("op", &ExplainParams::op, "read, write, sync, or a metadata call"),
      field("size", &ExplainParams::size, "The size of a read or write"),
      field("user", &ExplainParams::user, "By default the caller"),
      field("group", &ExplainParams::group, "By default that user's groups"),
      field("pid", &ExplainParams::pid, "The process's id"),
      field("program", &ExplainParams::program, "The executable's base name"),
      field("job", &ExplainParams::job, "The job's name"),
      field("account", &ExplainParams::account, "The job's account"),
      field("thread", &ExplainParams::thread, "The thread's name"),
      field("context", &ExplainParams::context, "The thread's context tag"),
  };
};

Result<ExplainParams> read_explain_params(const Value& params);

/// The length of the prefix of `path` by which the stack governs it; 0 if the stack does not.
size_t governed_prefix_length(const MountName& mount, const std::string& resolved_mount_path, const std::string& path);

/// `{"mount", "channel", "modules", "rules": [{"module", "number", "rule"}], "limits": [{"module", "of", ...}]}`.
/// `document` is in its normal form, and `query.user` is set.
Result<Value> explain(const Value& document, const ExplainParams& query);

}  // namespace weir
