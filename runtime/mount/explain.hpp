// Says what a stack would do with a request, without making one.
#pragma once

#include "runtime/plan/plan.hpp"

namespace weir {

struct Question {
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
      required_field("path", &Question::path, "An absolute path with its links resolved, or a stack's name"),
      field("op", &Question::op, "read, write, sync, or a metadata call"),
      field("size", &Question::size, "The size of a read or write"),
      field("user", &Question::user, "By default the caller"),
      field("group", &Question::group, "By default that user's groups"),
      field("pid", &Question::pid, "The process's id"),
      field("program", &Question::program, "The executable's base name"),
      field("job", &Question::job, "The job's name"),
      field("account", &Question::account, "The job's account"),
      field("thread", &Question::thread, "The thread's name"),
      field("context", &Question::context, "The thread's context tag"),
  };
};

Result<Question> read_question(const Value& params);

/// The length of the name by which the stack governs `path`; 0 if it does not.
size_t reach_of(const MountName& mount, const std::string& resolved_mount_path, const std::string& path);

/// `{"mount", "channel", "modules", "rules": [{"module", "number", "rule"}], "limits": [{"module", "of", ...}]}`.
/// `document` is in its normal form, and the question names its user.
Result<Value> explain(const Value& document, const Question& question);

}  // namespace weir
