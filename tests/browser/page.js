// Uses the viewer as a person would, on the traces that tests/end_to_end/viewer/browser.rs records.

import "./basics.js";
import "./names.js";
import "./navigation.js";
import "./threads.js";
import "./panes.js";
import "./recordings.js";
