// On ZeroGPU, the Hugging Face page around the frame says whose quota a request spends.

const HUB = "https://huggingface.co";
const PATIENCE_MS = 5000;

/** Headers for a request that may start work on the GPU. Gradio sets the flag when the page offers them. */
export async function quotaHeaders() {
  if (!window.supports_zerogpu_headers) return {};
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    const settle = (headers) => {
      port1.close();
      resolve(headers ?? {});
    };
    port1.onmessage = ({ data }) => settle(data);
    setTimeout(settle, PATIENCE_MS);
    parent.postMessage("zerogpu-headers", HUB, [port2]);
  });
}
