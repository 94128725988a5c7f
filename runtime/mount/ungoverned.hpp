// The programs that a runtime has been told it cannot govern.
#pragma once

#include <map>
#include <set>
#include <weir/value.hpp>

namespace weir {

class UngovernedPrograms {
 public:
  /// True the first time that `run` reports `program`.
  bool note(const std::string& run, const std::string& program, const std::string& reason);
  /// `[{"program", "reason", "count"}]`.
  [[nodiscard]] Value list() const;

 private:
  /// Any client may report, so both tables are bounded.
  static constexpr size_t most_programs = 256;
  static constexpr size_t most_reports = 16384;

  struct Entry {
    std::string reason;
    uint64_t count = 0;
  };

  std::map<std::string, Entry> programs_;
  std::set<uint64_t> reported_;
};

}  // namespace weir
