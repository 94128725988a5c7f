// Keeps a daemon's journal up to date, and finds the stacks that a daemon should have when it starts.
#pragma once

#include "base/random.hpp"
#include "runtime/mount/runtime_context.hpp"

namespace weir {

class Starter;

/// Writes `runtime.journal`, so that what programs have in their environment stays valid across a restart.
class Recorder {
 public:
  explicit Recorder(RuntimeContext& context) : context_{context} {}

  /// Takes the socket's name, the tokens and `is_configured` from a killed daemon's record.
  void restore(const Value& record);
  void record();
  /// Writes the journal again if it `is_behind`.
  void poll(Instant now);

  std::string abstract_name = "weir-" + random_text(24);
  /// The stacks of the configuration folder have been added.
  bool is_configured = false;
  /// A write of the journal has failed, as it does when the directory is full.
  bool is_behind = false;

 private:
  [[nodiscard]] Result<> write() const;

  RuntimeContext& context_;
};

/// Adds the stacks in a killed daemon's journal as pending, and starts them.
void recover_stacks(RuntimeContext& context, Recorder& recorder, Starter& starter);

}  // namespace weir
