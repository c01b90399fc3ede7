import {type LlamaContextSequence, type Token, TokenPredictor} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import {atEndOf} from "../host/disposal.js";
import {log} from "../logger.js";
import {withoutFunctions} from "./callbacks.js";

/** What the host calls in a predictor's place, so that nothing that goes wrong in it can fail an answer. */
export class PredictorGuard extends TokenPredictor {
  readonly #predictor: TokenPredictor;
  #loggedFault: string | undefined;

  constructor(predictor: TokenPredictor) {
    super();
    this.#predictor = predictor;
  }

  /** Makes the sequence, which was given this guard, show the predictor itself. */
  hideOn(sequence: LlamaContextSequence): void {
    Object.defineProperty(sequence, "tokenPredictor", {value: this.#predictor, configurable: true});
  }

  /** Chats and completions call this one method on the predictor itself, so it is wrapped until the sequence ends or the result is called. */
  coverInputTokens(sequence: LlamaContextSequence): () => void {
    const [predictor, name] = [this.#predictor, "updateInputTokens"] as const;
    const [method, own] = [predictor[name], Object.getOwnPropertyDescriptor(predictor, name)];
    const value = (tokens: Token[]) => void this.#call(() => method?.call(predictor, tokens));
    Reflect.defineProperty(predictor, name, {value, configurable: true, writable: true});
    return atEndOf(sequence, () =>
      own ? Reflect.defineProperty(predictor, name, own) : Reflect.deleteProperty(predictor, name),
    );
  }

  /** Logs a fault, unless it is the last one again, and returns it in words. */
  report(error: unknown): string {
    const fault = `The token predictor failed: ${messageOf(error)}`;
    if (this.#loggedFault !== fault) log("warn", (this.#loggedFault = fault));
    return fault;
  }

  async reset({evaluateOptions, ...state}: Parameters<TokenPredictor["reset"]>[0]): Promise<void> {
    const contextShift = withoutFunctions(evaluateOptions.contextShift);
    await this.#call(() => this.#predictor.reset({...state, evaluateOptions: {...evaluateOptions, contextShift}}));
  }

  pushTokens(tokens: Token[]): void {
    void this.#call(() => this.#predictor.pushTokens(tokens));
  }

  async predictTokens(): Promise<Token[]> {
    return (await this.#call(() => this.#predictor.predictTokens())) ?? [];
  }

  override stop(untilPredictionsExhausted?: boolean): void {
    void this.#call(() => this.#predictor.stop(untilPredictionsExhausted));
  }

  override dispose(): void {
    void this.#call(() => this.#predictor.dispose());
  }

  async #call<T>(call: () => T): Promise<Awaited<T> | undefined> {
    try {
      return await call();
    } catch (error) {
      return void this.report(error);
    }
  }
}
