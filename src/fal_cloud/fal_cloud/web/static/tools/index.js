// One tool for each kind of label.
//
// Static methods convert between the API's label and an editable value (`decodeLabel`, `encodeLabel`), and
// show a label on a thumbnail (`renderPreview`, `describeLabel`). An instance edits the value in a `History`:
// `draw` renders it into `element`, `startDrag` returns `{ move, end }` or null, `onPointerMove` returns a
// CSS cursor, and `selectClass` and `commands` handle the keyboard.

import { BoxTool } from "./box_tool.js";
import { ClassTool } from "./class_tool.js";
import { MaskTool } from "./mask_tool.js";

export const TOOLS = { boxes: BoxTool, class: ClassTool, mask: MaskTool };
