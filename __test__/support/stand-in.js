import {register} from "node:module";

export const asModule = (code) => `data:text/javascript,${encodeURIComponent(code)}`;

/** From now on, an import of `name` gives a module with this code. */
export function standIn(name, code) {
  const found = JSON.stringify({url: asModule(code), shortCircuit: true});
  register(
    asModule(`export const resolve = (name, context, next) => name === "${name}" ? ${found} : next(name, context);`),
  );
}
