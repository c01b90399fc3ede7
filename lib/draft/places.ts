import type {NativeModel} from "../../index.js";

/**
 * A draft model's places in the engines that use it. Each holds megabytes that the garbage collector does not see,
 * so they are freed with the model.
 */
export class Places {
  isClosed = false;
  /** A place keeps its engine alive, so none is held. */
  #all: WeakRef<NativeModel>[] = [];

  add(place: NativeModel): NativeModel {
    this.#all = [...this.#all.filter((held) => held.deref()), new WeakRef(place)];
    if (this.isClosed) this.close();
    return place;
  }

  close(): void {
    this.isClosed = true;
    for (const held of this.#all.splice(0)) held.deref()?.close();
  }
}
