// Loads each argument as a draft model, and prints how that went.

import {loadDraftSequence} from "foretoken";

for (const modelPath of process.argv.slice(2))
  console.log(
    await loadDraftSequence({modelPath}).then(
      () => "loaded",
      ({code}) => code,
    ),
  );
