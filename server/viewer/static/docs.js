// Starts Swagger UI on this server's OpenAPI document.

const reply = await fetch(document.querySelector("link[rel=service-desc]").href);
// Only the page knows the path prefix that a proxy has put it under.
const servers = [{ url: new URL(".", location).href.slice(0, -1) }];

SwaggerUIBundle({
  dom_id: "#api",
  spec: { ...(await reply.json()), servers },
  deepLinking: true,
  validatorUrl: null,
});
