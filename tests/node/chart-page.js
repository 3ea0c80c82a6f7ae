// Reads and works the dashboard's charts and filters, as a user would.

/** Each bar's label, followed by its value, or by one for each series if they lie side by side. */
export function bars(page) {
  return page.evaluate(() => Array.from(document.querySelectorAll(".bar-row"), (row) => (
    Array.from(row.querySelectorAll(".bar-label, .bar-value"), (part) => part.textContent))));
}

/** What the legend reads out: the category or the point, and then each series' name and value. */
export function legend(page) {
  return page.evaluate(() => (
    Array.from(document.querySelectorAll(".legend-heading, .legend-label, .legend-value"), (part) => (
      part.textContent.replace(/\s/g, " ")))));
}

/** The colour of each series, by its name. */
export function colours(page) {
  return page.evaluate(() => Object.fromEntries(Array.from(document.querySelectorAll(".legend li"), (item) => (
    [item.children[1].textContent, getComputedStyle(item.children[0]).backgroundColor]))));
}

/** The texts along the x axis of a chart of lines. */
export async function ticks(page) {
  const label = await page.evaluate(() => document.querySelector(".lines")?.ariaLabel);
  return label?.replace("Lines, with ticks at ", "").split("; ");
}

/** What the legend reads out at each point of a chart of lines, as the pointer crosses it from left to right. */
export function sweep(page) {
  return page.evaluate(() => {
    const area = document.querySelector(".u-over");
    const readings = [];
    if (!area) return readings;
    area.dispatchEvent(new MouseEvent("mouseenter"));
    const { left, top, width } = area.getBoundingClientRect();
    for (let x = 2; x < width - 1; x++) {
      area.dispatchEvent(new MouseEvent("mousemove", { clientX: left + x, clientY: top + 20, movementX: 1 }));
      const parts = document.querySelectorAll(".legend-heading, .legend-value");
      const reading = Array.from(parts, (part) => part.textContent.replace(/\s/g, " "));
      if (reading.join() !== readings.at(-1)?.join()) readings.push(reading);
    }
    return readings;
  });
}

export async function addFilter(page, subject, operator, ...values) {
  await page.getByRole("button", { name: "Add filter" }).click();
  const row = page.locator(".filter").last();
  await row.getByLabel("Filter on").selectOption({ label: subject });
  await row.getByLabel("Operator").selectOption({ label: operator });
  for (const [index, value] of values.entries()) {
    if (index > 0) await row.getByRole("button", { name: "Add a value" }).click();
    await row.getByLabel("Value", { exact: true }).nth(index).fill(value);
    await page.keyboard.press("Enter");
  }
}

export const removeFilter = (page) => page.getByRole("button", { name: "Remove filter" }).first().click();
