#include "runtime/mount/ungoverned.hpp"

#include <weir/hash.hpp>

namespace weir {

bool UngovernedPrograms::note(const std::string& run, const std::string& program, const std::string& reason) {
  const bool has_room = programs_.size() < most_programs || programs_.contains(program);
  Entry& entry = programs_[has_room ? program : "(other programs)"];
  entry.reason = reason;
  ++entry.count;
  if (reported_.size() == most_reports) reported_.clear();
  return reported_.insert(mix(mix(0, run), program)).second;
}

Value UngovernedPrograms::list() const {
  Value list = Value::list();
  for (const auto& [program, entry] : programs_) {
    list.items.push_back(Value::map({{"program", program}, {"reason", entry.reason}, {"count", entry.count}}));
  }
  return list;
}

}  // namespace weir
