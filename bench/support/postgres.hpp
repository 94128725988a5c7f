// A real PostgreSQL, under pgbench.
#pragma once

#include <optional>

#include "bench/support/process.hpp"

namespace weir::bench {

class Postgres {
 public:
  /// Makes a database with pgbench's tables in `directory`.
  static void create(const Scratch& scratch, const std::string& directory);

  /// Starts the server. `wrapper`, such as `weir run --`, goes in front of its command.
  Postgres(const Scratch& scratch, const std::string& directory, const Words& wrapper = {});

  /// In milliseconds, of transactions that arrive at random at a fixed mean rate. Each counts from its arrival.
  [[nodiscard]] double p99(int seconds) const;
  /// One of PostgreSQL's clients, with the options that reach this server.
  [[nodiscard]] Words client(const std::string& program) const;

 private:
  std::string sockets_;
  std::optional<Process> server_;
};

}  // namespace weir::bench
