// The runtimes and stacks of a supervised process. A nested `weir run` cannot have a filter of its own, so one
// supervisor serves processes with different links.
#pragma once

#include <memory>

#include "guest/attach/stacks.hpp"

namespace weir::supervisor {

class Attachment {
 public:
  /// `links` are those in the process's environment. The supervisor's own apply whatever that says.
  static std::shared_ptr<Attachment> of(std::string_view links, std::string_view program = {},
                                        std::string_view resolved_program = {});

  Attachment(std::string_view links, std::string_view program, std::string_view resolved_program);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  guest::Runtimes runtimes;
  guest::Stacks stacks{runtimes};
  /// False for a program that every link exempts.
  bool is_governed = false;
};

}  // namespace weir::supervisor
