/** The passes that a target would need for `answer`, if it took all that the predictor believes in. */
export async function passesFor(predictor, targetSequence, prompt, answer) {
  await predictor.reset({targetSequence, stateTokens: prompt});
  let passes = 0;
  for (let at = 0; at < answer.length; passes++) {
    const draft = await predictor.predictTokens();
    const refuted = draft.findIndex((token, index) => token !== answer[at + index]);
    predictor.pushTokens(answer.slice(at, (at += (refuted < 0 ? draft.length : refuted) + 1)));
  }
  predictor.dispose();
  return passes;
}
