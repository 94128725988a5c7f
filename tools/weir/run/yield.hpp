// `weir run --yield`: the supervisor watches the disks, and sets the rate of the module `yield`.
#pragma once

#include "controller/device/yielding.hpp"
#include "tools/weir/command.hpp"

namespace weir::cli {

Result<ByteRate> floor_in(const Arguments& arguments);

class Yield {
 public:
  static Result<Yield> create(const Arguments& arguments, const std::vector<std::string>& paths,
                              const std::string& runtime);

  void update();

 private:
  Yield(controller::Disks disks, ByteRate floor, std::string runtime, std::string stack)
      : disks_{std::move(disks)},
        yielder_{floor},
        runtime_{std::move(runtime)},
        stack_{std::move(stack)},
        rate_{floor} {}

  controller::Disks disks_;
  controller::Yielder yielder_;
  std::string runtime_;
  std::string stack_;
  ByteRate rate_;
};

}  // namespace weir::cli
