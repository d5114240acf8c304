// Decides what a probe runs on one card, and at what sizes.
#pragma once

#include <functional>
#include <string>

#include "harness/telemetry/telemetry.h"
#include "probe/measure/hardware.h"

namespace ridgeline::probe {

struct Durations {
  double seconds = 2;  // of each test at each size, the first quarter being warm-up
  double soak_seconds = 0;
};

// Is told the record so far, and what is about to run.
using Progress = std::function<void(const Record&, const std::string& next)>;

// Fills in a record that already holds the card's identity. What goes wrong is recorded, not thrown.
void probe_card(Record& record, Hardware& hardware, harness::Telemetry& telemetry, const Durations& durations,
                const Progress& progress);

// Adds the copy to another card.
void probe_card_to_card(Record& record, int peer, Hardware& hardware, harness::Telemetry& telemetry,
                        const Durations& durations);

}  // namespace ridgeline::probe
